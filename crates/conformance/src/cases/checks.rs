use catraca::{Quota, Verdict};

use crate::rig::{Rig, TICK, each_algorithm, limit, secs};

pub async fn advertised_wait_is_exact_and_retrying_does_not_lengthen_it(rig: Rig) {
    for api in each_algorithm(7) {
        rig.clock.advance(secs(1));
        assert_eq!(rig.admitted(api.of("a"), 7).await, 7);
        let wait = rig.check(api.of("a")).await.retry_after().unwrap();
        rig.clock.advance(wait - TICK);
        assert_eq!(rig.admitted(api.of("a"), 10).await, 0, "{}", api.name());
        rig.clock.advance(TICK);
        assert!(rig.check(api.of("a")).await.is_allowed(), "{}", api.name());
    }
}

pub async fn refused_check_spends_no_other_limit(rig: Rig) {
    let user = limit("user", Quota::per_minute(1));
    let everyone = limit("everyone", Quota::per_minute(10));
    for index in 0..20 {
        let decision = rig.check([everyone.of(()), user.of("greedy")]).await;
        assert_eq!(
            (decision.is_allowed(), decision.limits()[0].remaining()),
            (index == 0, 9)
        );
    }
    for index in 0..12 {
        let name = index.to_string();
        let decision = rig.check([user.of(&name), everyone.of(())]).await;
        assert_eq!(
            (decision.is_allowed(), decision.limits()[0].remaining()),
            (index < 9, u64::from(index >= 9))
        );
        assert_eq!(rig.remaining(user.of(&name)).await, u64::from(index >= 9));
    }
}

pub async fn wait_is_the_longest_of_all_limits(rig: Rig) {
    let short = limit("short", Quota::per_second(2));
    let long = limit("long", Quota::per_hour(6));
    let both = [short.of("a").cost(2), long.of("a").cost(5)];
    assert!(rig.check(both).await.is_allowed());
    assert_eq!(rig.check(both).await.retry_after(), Some(secs(3600)));
}

pub async fn cost_above_the_limit_never_fits(rig: Rig) {
    for (api, none) in each_algorithm(10).iter().zip(&each_algorithm(0)) {
        assert!(matches!(
            rig.limiter.wait(api.of("a").cost(11)).await,
            Err(catraca::Error::NeverFits)
        ));
        let decision = rig.limiter.check(api.of("a").cost(11)).await.unwrap();
        assert_eq!(
            (decision.verdict(), decision.retry_after()),
            (Verdict::NeverFits, None)
        );
        assert_eq!(rig.check(none.of("a")).await.verdict(), Verdict::NeverFits);
        assert!(rig.check(api.of("a").cost(10)).await.is_allowed());
    }
}

pub async fn extreme_costs_and_quotas_get_answers(rig: Rig) {
    const MOST: u64 = 1_000_000_000_000_000;
    let decade = secs(3660 * 86_400);
    let longest_burst = secs(100 * 86_400);
    let quotas = [
        Quota::new(MOST, decade),
        Quota::new(MOST, decade).fixed(),
        Quota::new(864_000_000_000_000, longest_burst).gcra(),
    ];
    for (index, quota) in quotas.into_iter().enumerate() {
        let count = quota.count();
        let api = limit(&index.to_string(), quota);
        assert_eq!(
            rig.check(api.of("a").cost(u64::MAX)).await.verdict(),
            Verdict::NeverFits
        );
        assert_eq!(
            rig.check(api.of("a").cost(count - 1)).await.limits()[0].remaining(),
            1
        );
        assert_eq!(rig.admitted(api.of("a"), 2).await, 1);
        assert_eq!(
            rig.check(api.of("a").cost(0)).await.verdict(),
            Verdict::Allowed
        );
    }
}

pub async fn rules_and_subjects_have_separate_counters(rig: Rig) {
    let one = limit("a", Quota::per_minute(1));
    let other = limit("a:", Quota::per_minute(1));
    let long = "x".repeat(4000);
    let subjects: [&[&str]; 10] = [
        &["a:b", "c"],
        &["a", "b:c"],
        &["a:b:c"],
        &[],
        &[""],
        &["", ""],
        &["\0"],
        &["{a}'\"\n;--"],
        &["ç"],
        &[&long],
    ];
    for expected in [true, false] {
        for subject in subjects {
            assert_eq!(
                rig.check(one.of(subject)).await.is_allowed(),
                expected,
                "{subject:?}"
            );
            assert_eq!(
                rig.check(other.of(subject)).await.is_allowed(),
                expected,
                "{subject:?}"
            );
        }
    }
}

pub async fn shadow_limit_is_counted_and_refuses_nothing(rig: Rig) {
    let real = limit("real", Quota::per_minute(3));
    let trial = limit("trial", Quota::per_hour(2)).shadow(true);
    for (allowed, trial_says) in [
        (true, Verdict::Allowed),
        (true, Verdict::Allowed),
        (true, Verdict::Denied),
    ] {
        let decision = rig.check([trial.of("x"), real.of("a")]).await;
        assert_eq!(
            (decision.is_allowed(), decision.limits()[0].verdict()),
            (allowed, trial_says)
        );
    }
    assert_eq!(
        rig.check([trial.of("x"), real.of("a")]).await.retry_after(),
        Some(secs(60))
    );
    assert!(!rig.check([trial.of("y"), real.of("a")]).await.is_allowed());
    assert_eq!(rig.remaining(trial.of("y")).await, 2);
}

pub async fn simultaneous_checks_admit_exactly_the_limit(rig: Rig) {
    for api in each_algorithm(100) {
        let admitted = rig.together(32, |rig, _| {
            let api = api.clone();
            async move { rig.admitted(api.of("a"), 8).await }
        });
        assert_eq!(admitted.await.iter().sum::<u32>(), 100, "{}", api.name());
    }
}

pub async fn simultaneous_checks_in_opposite_orders_are_all_or_nothing(rig: Rig) {
    let small = limit("small", Quota::per_minute(40));
    let large = limit("large", Quota::per_minute(1000));
    let allowed = rig.together(100, |rig, index| {
        let small = small.clone();
        let large = large.clone();
        async move {
            let mut charges = [small.of(&["a", "x"]), large.of("a")];
            charges.rotate_left(index % 2);
            rig.check(charges).await.is_allowed()
        }
    });
    assert_eq!(allowed.await.iter().filter(|allowed| **allowed).count(), 40);
    assert_eq!(rig.remaining(large.of("a")).await, 960);
}
