//! The time that a limit by API key, with its headers and an observer, adds to an axum request, beside `tower_governor`.

use std::convert::identity;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::{Router, routing::get};
use catraca::{Event, EventKind};
use catraca_axum::{Caller, Catraca, RequestMeter};
use catraca_benches::{BURST, keys};
use catraca_store_memory::MemoryStore;
use tower::Service;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::KeyExtractor;
use tower_governor::{GovernorError, GovernorLayer};

use super::Table;
use crate::wrk::{serve_axum, wrk};

const REQUESTS: u32 = 100_000;
const HEADERS: [(&str, &str); 7] = [
    ("host", "api.example.com"),
    ("user-agent", "billing-client/2.4"),
    ("accept", "application/json"),
    ("accept-encoding", "gzip, br"),
    ("accept-language", "en"),
    ("x-request-id", "5f0c1f5e-8a57-4b0e-9d53-0c8d6f1f7a21"),
    ("x-forwarded-proto", "https"),
];

static EVENTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
struct BearerToken;

impl KeyExtractor for BearerToken {
    type Key = String;

    /// It counts, as our observer does.
    fn extract<T>(&self, request: &Request<T>) -> Result<String, GovernorError> {
        EVENTS.fetch_add(1, Relaxed);
        let header = request
            .headers()
            .get("authorization")
            .and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer "));
        token
            .map(String::from)
            .ok_or(GovernorError::UnableToExtractKey)
    }
}

/// Nanoseconds a request, each with eight headers.
async fn time(mut app: Router, tokens: &[HeaderValue], wanted_header: &str) -> f64 {
    let headers = HEADERS.map(|(name, value)| {
        (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        )
    });
    let headers = HeaderMap::from_iter(headers);
    let mut random = fastrand::Rng::with_seed(1);
    let started = Instant::now();
    for _ in 0..REQUESTS {
        let mut request = Request::new(Body::empty());
        *request.headers_mut() = headers.clone();
        request.headers_mut().insert(
            "authorization",
            tokens[random.usize(..tokens.len())].clone(),
        );
        let peer = SocketAddr::from(([10, 0, random.u8(..100), random.u8(..100)], 443));
        request.extensions_mut().insert(ConnectInfo(peer));
        let Ok(response) = app.call(request).await;
        assert!(response.status() == 200 && response.headers().contains_key(wanted_header));
    }
    started.elapsed().as_nanos() as f64 / f64::from(REQUESTS)
}

fn routes() -> Router {
    Router::new().route("/", get(async || "hello"))
}

/// Reserves 10 with a slot, and settles 4.
fn metered() -> Result<Router> {
    let slots = "[limit.slots]\nby = ['api_key']\nconcurrent = 3";
    let gate = gate(slots, "unit = 'tokens'\ncost = 10", identity)?;
    let handler = async |meter: RequestMeter| {
        meter.record("tokens", 4);
        "hello"
    };
    Ok(Router::new()
        .route("/", get(handler))
        .layer(gate.layer())
        .with_state(()))
}

/// `before` goes in front of the one limit that applies, and `after` goes into it. `describe` adds to the caller.
fn gate(before: &str, after: &str, describe: fn(Caller) -> Caller) -> Result<Catraca> {
    let policy = format!(
        "{before}\n[limit.api]\nby = ['api_key']\nquota = '1/1s'\nburst = {BURST}\n{after}"
    );
    let gate = Catraca::builder(MemoryStore::new())
        .policy(policy.parse()?)
        .identify(move |request| {
            let token = request.bearer_token().unwrap_or_default();
            Ok(describe(Caller::new().api_key(token)))
        })
        .observer(|event: &Event<'_>| {
            EVENTS.fetch_add((event.kind() == EventKind::Allowed).into(), Relaxed);
        })
        .build()?;
    Ok(gate)
}

fn ours(before: &str, after: &str, describe: fn(Caller) -> Caller) -> Result<Router> {
    let gate = gate(before, after, describe)?;
    // `with_state` is what serving a router does first.
    Ok(routes().layer(gate.layer()).with_state(()))
}

/// So many overrides and exempt networks of each kind, none of which a request meets.
fn with_overrides(count: u32) -> Result<Router> {
    let network = |number: u32| format!("'172.16.{}.{}'", number / 128, number % 128 * 2);
    let networks: Vec<_> = (0..count).map(network).collect();
    let mut overrides = Vec::new();
    for (number, network) in (1..).zip(&networks) {
        overrides.push(format!("{{ when = {{ ip = {network} }}, quota = '2/1s' }}"));
        overrides.push(format!(
            "{{ when = {{ environment = 'live', team = 't{number}' }}, quota = '2/1s' }}"
        ));
    }
    ours(
        &format!("attributes = ['team']\nexempt = [{}]", networks.join(",")),
        &format!("overrides = [{}]", overrides.join(",\n")),
        |caller| caller.environment("live").with("team", "t0"),
    )
}

pub(super) fn rows(table: &mut Table<'_>) -> Result<()> {
    let tokens = keys(10_000)
        .into_iter()
        .map(|key| format!("Bearer {key}").try_into());
    let tokens: Vec<HeaderValue> = tokens.collect::<Result<_, _>>()?;
    let config = GovernorConfigBuilder::default()
        .key_extractor(BearerToken)
        .per_second(1)
        .burst_size(BURST)
        .use_headers()
        .finish()
        .context("a valid quota")?;
    let peer = routes().layer(GovernorLayer::new(config)).with_state(());
    let bare = routes().with_state(());

    let runtime = table.runtime;
    let added = |app: &Router, header| {
        let with = runtime.block_on(time(app.clone(), &tokens, header));
        with - runtime.block_on(time(bare.clone(), &tokens, "content-type"))
    };
    let other_rule = |number| {
        format!(
            "[limit.other{number}]\nby = ['api_key']\nquota = '5/1m'\nroutes = ['/v1/other{number}/{{id}}']\n"
        )
    };
    let other_rules: String = (0..200).map(other_rule).collect();
    for (name, target, app) in [
        ("axum-observed", 1.0, ours("", "", identity)?),
        ("axum-200-rules", 0.9, ours(&other_rules, "", identity)?),
        ("axum-metered", 0.33, metered()?),
    ] {
        let ours = || added(&app, "ratelimit-remaining");
        table.row(name, Some(target), "ns", ours, || {
            added(&peer, "x-ratelimit-remaining")
        });
    }

    if table.wants("axum-overrides") {
        let many = with_overrides(10_000)?;
        let few = with_overrides(10)?;
        let with_many = || added(&many, "ratelimit-remaining");
        table.row("axum-overrides", None, "ns", with_many, || {
            added(&few, "ratelimit-remaining")
        });
    }

    if table.wants("axum-keyed") {
        xtask::install_missing(&["wrk"])?;
        let address = serve_axum()?;
        let time = |path| 1e6 / wrk(&format!("http://{address}/{path}")).expect("wrk runs");
        table.row(
            "axum-keyed",
            Some(0.5),
            "µs",
            || time("keyed"),
            || time("bare"),
        );
    }
    Ok(())
}
