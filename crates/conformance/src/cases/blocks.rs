use catraca::{Quota, Verdict};

use crate::rig::{Rig, TICK, each_algorithm, limit, secs};

pub async fn first_refusal_starts_a_block_that_later_ones_leave_alone(rig: Rig) {
    let overall = limit("overall", Quota::per_month(1000));
    for login in each_algorithm(1) {
        let login = login.block_for(secs(900)).unwrap();
        let both = [overall.of(login.name()), login.of("a")];
        assert!(rig.check(both).await.is_allowed());
        assert_eq!(rig.check(both).await.retry_after(), Some(secs(900)));

        rig.clock.advance(secs(900) - TICK);
        let shorter = login.clone().block_for(secs(5)).unwrap();
        assert_eq!(rig.check(shorter.of("a")).await.retry_after(), Some(TICK));
        assert_eq!(rig.remaining(login.of("a")).await, 0);
        rig.clock.advance(TICK);
        assert!(rig.check(both).await.is_allowed());
        assert_eq!(rig.used(both[0]).await, 2);

        assert!(!rig.check(both).await.is_allowed());
        rig.limiter.reset(login.of("a")).await.unwrap();
        assert!(rig.check(both).await.is_allowed());
    }
}

pub async fn only_a_limits_own_enforced_denial_starts_its_block(rig: Rig) {
    let login = limit("login", Quota::per_minute(1))
        .block_for(secs(900))
        .unwrap();
    let other = limit("other", Quota::per_minute(1));
    assert_eq!(
        rig.check(login.of("a").cost(2)).await.verdict(),
        Verdict::NeverFits
    );
    assert_eq!(rig.admitted(other.of("a"), 2).await, 1);
    assert!(!rig.check([other.of("a"), login.of("a")]).await.is_allowed());

    assert_eq!(rig.admitted(login.clone().shadow(true).of("a"), 2).await, 2);
    assert!(!rig.limiter.peek(login.of("a")).await.unwrap().is_allowed());
    rig.clock.advance(secs(60));
    assert!(rig.check(login.of("a")).await.is_allowed());
}
