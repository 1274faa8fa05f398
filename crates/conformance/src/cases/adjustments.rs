use catraca::{Charge, Quota, Receipt};

use crate::rig::{Rig, each_algorithm, limit, secs};

async fn spend(rig: &Rig, charge: Charge<'_>) -> Receipt {
    let (decision, receipt) = rig.limiter.check_with_receipt(charge).await.unwrap();
    assert!(decision.is_allowed());
    receipt
}

pub async fn peek_spends_nothing(rig: Rig) {
    for api in each_algorithm(1) {
        for _ in 0..2 {
            assert!(rig.limiter.peek(api.of("a")).await.unwrap().is_allowed());
        }
        assert_eq!(rig.admitted(api.of("a"), 2).await, 1);
        assert!(!rig.limiter.peek(api.of("a")).await.unwrap().is_allowed());
    }
}

pub async fn reset_restores_the_limit_and_voids_receipts(rig: Rig) {
    for api in each_algorithm(3) {
        let receipt = spend(&rig, api.of("a").cost(3)).await;
        spend(&rig, api.of("b")).await;
        rig.limiter.reset(api.of("a")).await.unwrap();
        assert_eq!(rig.admitted(api.of("a"), 4).await, 3, "{}", api.name());
        rig.limiter.refund(receipt).await.unwrap();
        assert_eq!(
            (
                rig.remaining(api.of("a")).await,
                rig.remaining(api.of("b")).await
            ),
            (0, 2),
            "{}",
            api.name()
        );
    }
}

pub async fn refund_gives_back_its_own_charge(rig: Rig) {
    for api in each_algorithm(10) {
        let first = spend(&rig, api.of("a").cost(2)).await;
        let second = spend(&rig, api.of("a").cost(3)).await;
        let (_, of_a_refusal) = rig
            .limiter
            .check_with_receipt(api.of("a").cost(6))
            .await
            .unwrap();
        for (receipt, remaining) in [(of_a_refusal, 5), (first, 7), (second, 10)] {
            rig.limiter.refund(receipt).await.unwrap();
            assert_eq!(
                rig.remaining(api.of("a")).await,
                remaining,
                "{}",
                api.name()
            );
        }
    }
}

pub async fn refund_of_an_expired_charge_gives_nothing(rig: Rig) {
    for api in each_algorithm(10) {
        let receipt = spend(&rig, api.of("a").cost(5)).await;
        rig.clock.advance(secs(30));
        spend(&rig, api.of("a")).await;
        rig.clock.advance(secs(30));
        spend(&rig, api.of("a").cost(5)).await;
        let before = rig.remaining(api.of("a")).await;
        rig.limiter.refund(receipt).await.unwrap();
        assert_eq!(rig.remaining(api.of("a")).await, before, "{}", api.name());
    }
}

pub async fn gcra_refunds_what_time_cannot_have_paid_off(rig: Rig) {
    let api = limit("api", Quota::per_minute(60).gcra());
    let earlier = spend(&rig, api.of("a").cost(10)).await;
    rig.clock.advance(secs(4));
    let latest = spend(&rig, api.of("a").cost(20)).await;
    assert_eq!(rig.remaining(api.of("a")).await, 34);
    for (receipt, remaining) in [(earlier, 40), (latest, 60)] {
        rig.limiter.refund(receipt).await.unwrap();
        assert_eq!(rig.remaining(api.of("a")).await, remaining);
    }

    let before_a_change = spend(&rig, api.of("b").cost(10)).await;
    let slower = api.with_quota(Quota::per_hour(60).gcra()).unwrap();
    spend(&rig, slower.of("b")).await;
    rig.limiter.refund(before_a_change).await.unwrap();
    assert_eq!(rig.remaining(slower.of("b")).await, 49);
}
