use std::time::Duration;

use catraca::{Error, Limit, Limiter, ManualClock, Quota, Timestamp};
use tokio::time::Instant;

use crate::rig::{Switched, secs};

#[test]
fn quotas_read_as_people_type_them() {
    let spellings = [
        "120/1m",
        "120/min",
        "120 / 1m",
        "120/minute",
        " 120 per Minute ",
        "120/60s",
        "1_20/1 min",
        "120/m",
    ];
    for text in spellings {
        assert_eq!(
            text.parse::<Quota>().unwrap(),
            Quota::per_minute(120),
            "{text}"
        );
    }
    let others = [
        ("5/day", Quota::per_day(5)),
        ("10k/day", Quota::per_day(10_000)),
        ("1.25M per year", Quota::per_year(1_250_000)),
        ("1,000/1h", Quota::per_hour(1000)),
        ("1 000 000/week", Quota::per_week(1_000_000)),
        ("100r/s", Quota::per_second(100)),
        ("2K requests/m", Quota::per_minute(2000)),
        ("5/month", Quota::per_month(5)),
        ("5/1h 30m", Quota::new(5, secs(5400))),
    ];
    for (text, quota) in others {
        assert_eq!(text.parse::<Quota>().unwrap(), quota, "{text}");
    }
}

#[test]
fn unreadable_or_ambiguous_quota_is_refused_with_its_text() {
    for text in [
        "",
        "120",
        "/1m",
        "120/",
        "-1/1m",
        "1.000/1m",
        "1,00/1m",
        "0,500/1m",
        "1,5k/1m",
        "1.500k/1m",
        "1.5/1m",
        "10m/1h",
        "k/1m",
        "120/1M",
        "120/60",
        "1/2 months",
        "1/2 years",
        "1/-1m",
    ] {
        let error = text.parse::<Quota>().unwrap_err().to_string();
        assert!(error.contains(&format!("{text:?}")), "{error}");
    }
}

#[test]
fn quota_out_of_range_names_its_cause() {
    let cases = [
        (Quota::per_second(u64::MAX), "at most"),
        (Quota::new(1, Duration::ZERO), "period"),
        (Quota::new(1, secs(100 * 365 * 86_400)), "10 years"),
        (Quota::new(1, Duration::MAX).gcra(), "10 years"),
        (Quota::per_day(1).burst(101), "100 days"),
        (Quota::per_second(700_000_000).gcra(), "0.1%"),
        (Quota::per_second(2_000_000_000).gcra(), "0.1%"),
        (Quota::per_second(1).fixed().burst(2), "burst"),
        (Quota::per_hour(1).time_zone("UTC"), "day or month"),
        (Quota::per_month(1).gcra(), "fixed window"),
        (Quota::per_day(1).time_zone("Mars/Olympus"), "Mars/Olympus"),
    ];
    for (quota, cause) in cases {
        let error = Limit::new("api", quota).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn check_past_a_stated_limit_is_refused_on_any_store() {
    let api = Limit::new("api", Quota::per_minute(100)).unwrap();
    let (names, long): (Vec<_>, _) = (
        (0..17).map(|index| index.to_string()).collect(),
        "x".repeat(8193),
    );
    let many: Vec<_> = names.iter().map(|name| api.of(name)).collect();
    for limiter in [
        Limiter::new(Switched::new()),
        Limiter::new(catraca_store_memory::MemoryStore::new()),
    ] {
        for (charges, cause) in [
            (&many[..], "at most 16"),
            (&[api.of(&long)], "8192"),
            (&[api.of("a"); 2], "twice"),
        ] {
            assert!(
                matches!(limiter.check(charges).await, Err(Error::Invalid(text)) if text.contains(cause)),
                "{cause}"
            );
        }
        assert!(limiter.check(&many[..16]).await.unwrap().is_allowed());
        assert!(limiter.check(&many[..0]).await.unwrap().is_allowed());
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_takes_just_as_long_as_the_quota_needs() {
    let (limiter, started) = (Limiter::new(Switched::new()), Instant::now());
    let api = Limit::new("api", Quota::per_minute(2)).unwrap();
    for _ in 0..7 {
        limiter.wait(api.of("a")).await.unwrap();
    }
    assert_eq!(started.elapsed(), secs(180));
}

#[tokio::test(start_paused = true)]
async fn calendar_follows_the_stores_clock_and_not_ours() {
    // The store's clock is years from this machine's, and the limiter is not told.
    let store = Switched::new();
    let (limiter, daily) = (
        Limiter::new(store.clone()),
        Limit::new("daily", Quota::per_day(1).time_zone("UTC")).unwrap(),
    );
    tokio::time::advance(secs(3600)).await;
    assert!(limiter.check(daily.of("a")).await.unwrap().is_allowed());
    assert_eq!(
        limiter.check(daily.of("a")).await.unwrap().retry_after(),
        Some(secs(23 * 3600))
    );
    assert_eq!(store.calls(), 3, "only the first check needs a second call");
}

#[tokio::test]
async fn weeks_begin_on_monday_and_years_on_1_january() {
    let at = |text: &str| {
        Timestamp::from_unix_micros(text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64)
    };
    let in_zone = |text: &str| {
        text.parse::<Quota>()
            .unwrap()
            .time_zone("America/Sao_Paulo")
    };
    let cases = [
        (
            in_zone("1/week"),
            "2031-01-05T23:00-03:00",
            "2031-01-06T00:00-03:00",
        ),
        (
            in_zone("1/week"),
            "2031-01-06T00:00-03:00",
            "2031-01-13T00:00-03:00",
        ),
        (
            Quota::per_week(1),
            "2031-01-05T23:00-03:00",
            "2031-01-12T23:00-03:00",
        ),
        (
            in_zone("1/year"),
            "2031-12-31T23:00-03:00",
            "2032-01-01T00:00-03:00",
        ),
        (
            Quota::per_year(1),
            "2031-12-31T23:00-03:00",
            "2033-01-01T00:00Z",
        ),
    ];
    for (quota, now, renewal) in cases {
        let clock = ManualClock::new();
        clock.set(at(now));
        let limiter = Limiter::new(
            catraca_store_memory::MemoryStore::builder()
                .clock(clock)
                .build(),
        );
        let limit = Limit::new("api", quota).unwrap();
        assert!(limiter.check(limit.of("a")).await.unwrap().is_allowed());
        let refused = limiter.check(limit.of("a")).await.unwrap();
        assert_eq!(
            refused.retry_after(),
            Some(at(renewal).since(at(now))),
            "{now}"
        );
    }
}
