use std::time::{Duration, SystemTime};

use axum::http::Request;
use catraca::{ManualClock, Timestamp};
use catraca_examples::{crm, lookups, studio, tracking};
use catraca_store_memory::MemoryStore;

use crate::{behind, post, send};

const TICK: Duration = Duration::from_micros(1);

fn start(policy: &str, time: &str) -> (ManualClock, axum::Router) {
    let clock = ManualClock::new();
    clock.set(Timestamp::from_unix_micros(
        time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64,
    ));
    (
        clock.clone(),
        behind(policy, MemoryStore::builder().clock(clock).build()),
    )
}

#[tokio::test]
async fn each_contract_keeps_a_key_for_just_its_retention() {
    let cases = [
        (tracking::POLICY, "/v3/tracking/events", 1),
        (crm::POLICY, "/crm/events", 1),
        (studio::POLICY, "/galerias", 7),
        (studio::POLICY, "/contas", 7),
        (lookups::POLICY, "/v1/fipe", 30),
    ];
    for (policy, path, days) in cases {
        let (clock, app) = start(policy, "2030-01-01T00:00:00Z");
        let id = async || {
            post(&app, path, Some("order-0001"), r#"{"deliveryId":"d1"}"#)
                .await
                .into_body()
        };
        let first = id().await;
        clock.advance(Duration::from_secs(days * 86_400) - TICK);
        assert_eq!(id().await, first, "{path}");
        clock.advance(TICK);
        assert!(id().await != first && first.len() == 36, "{path}");
    }
}

#[tokio::test]
async fn crm_lowers_its_batch_limit_on_the_announced_date() {
    let (clock, app) = start(crm::POLICY, "2098-12-31T23:59:59.999999Z");
    for wanted in [["10", "9"], ["8", "6"]] {
        let answer = post(&app, "/crm/contacts/batch/upsert", None, "{}").await;
        assert_eq!(
            ["ratelimit-limit", "ratelimit-remaining"].map(|name| &answer.headers()[name]),
            wanted
        );
        clock.advance(TICK);
    }
}

#[tokio::test]
async fn studio_allows_ten_checks_until_midnight_in_sao_paulo() {
    let (clock, app) = start(studio::POLICY, "2030-06-01T20:59:00-03:00");
    let check = async |number: u32| {
        post(
            &app,
            "/conferencias",
            Some(&format!("check-{number:04}")),
            r#"{"produtoId":"p"}"#,
        )
        .await
    };
    for number in 0..10 {
        assert_eq!(check(number).await.status(), 200);
    }
    // Midnight in UTC changes nothing.
    clock.advance(Duration::from_secs(120));
    assert_eq!(check(10).await.headers()["retry-after"], "10740");
    clock.advance(Duration::from_secs(10_740) - TICK);
    assert_eq!(check(10).await.status(), 429);
    clock.advance(TICK);
    assert_eq!(check(10).await.status(), 200);
}

#[tokio::test]
async fn studio_judges_a_client_by_its_last_seven_days() {
    let clock = ManualClock::new();
    clock.set(SystemTime::now().into());
    let steps = studio::Steps::new(clock.clone());
    let builder =
        catraca_axum::Catraca::builder(MemoryStore::builder().clock(clock.clone()).build());
    let gate = studio::gate(builder, steps.clone())
        .policy(studio::POLICY.parse().unwrap())
        .build()
        .unwrap();
    let app = studio::routes(steps).layer(gate.layer());
    let behaves = async || {
        send(&app, Request::get("/etapas"), None, "")
            .await
            .body()
            .contains(r#""IDEMPOTENCIA":true"#)
    };

    assert_eq!(post(&app, "/galerias", None, "{}").await.status(), 400);
    clock.advance(Duration::from_secs(86_400));
    for _ in 0..2 {
        assert_eq!(
            post(&app, "/galerias", Some("order-0001"), "{}")
                .await
                .status(),
            201
        );
    }
    for (days, wanted) in [(0, false), (6, true), (1, false)] {
        clock.advance(Duration::from_secs(days * 86_400));
        assert_eq!(behaves().await, wanted);
    }
}

#[tokio::test]
async fn inference_reserves_either_estimate_and_knows_a_model_in_any_spelling() {
    use catraca_examples::inference;

    let builder = inference::gate(catraca_axum::Catraca::builder(MemoryStore::new()));
    let gate = builder
        .policy(inference::POLICY.parse().unwrap())
        .build()
        .unwrap();
    let app = inference::axum_routes(gate.clone()).layer(gate.layer());
    let chat = async |body| crate::post(&app, "/v1/chat/completions", None, body).await;

    let too_large =
        chat(r#"{"model": "a", "max_tokens": 1, "max_completion_tokens": 10001}"#).await;
    assert!(too_large.body().contains("never_fits"), "{too_large:?}");
    for (body, remaining) in [
        (r#"{"model": "small"}"#, "9900"),
        (r#"{"model": "Small"}"#, "9800"),
        (r#"{"model": "small "}"#, "9700"),
    ] {
        assert_eq!(
            chat(body).await.headers()["x-ratelimit-remaining-tokens"],
            remaining
        );
    }
}
