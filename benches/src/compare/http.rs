//! The time that a limit by IP, with its headers, adds to an axum request, beside `tower_governor`.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::{Router, routing::get};
use catraca_axum::{Catraca, Quota};
use catraca_benches::BURST;
use catraca_store_memory::MemoryStore;
use tower::Service;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

use super::Table;

const REQUESTS: u32 = 200_000;

/// Nanoseconds a request, from 10,000 addresses.
async fn time(mut app: Router, header: &str) -> f64 {
    let (mut random, started) = (fastrand::Rng::with_seed(1), Instant::now());
    for _ in 0..REQUESTS {
        let mut request = Request::new(Body::empty());
        request
            .extensions_mut()
            .insert(ConnectInfo(SocketAddr::from((
                [10, 0, random.u8(..100), random.u8(..100)],
                443,
            ))));
        let Ok(response) = app.call(request).await;
        assert!(response.status() == 200 && response.headers().contains_key(header));
    }
    started.elapsed().as_nanos() as f64 / f64::from(REQUESTS)
}

pub(super) fn rows(table: &mut Table<'_>) -> Result<()> {
    let routes = || Router::new().route("/", get(async || "hello"));
    let gate = Catraca::builder(MemoryStore::new())
        .limit_by_ip(Quota::per_second(1).burst(BURST.into()))
        .build()?;
    let config = GovernorConfigBuilder::default()
        .per_second(1)
        .burst_size(BURST)
        .use_headers()
        .finish()
        .context("a valid quota")?;
    // `with_state` is what serving a router does first.
    let [bare, ours, peer] = [
        routes(),
        routes().layer(gate.layer()),
        routes().layer(GovernorLayer::new(config)),
    ]
    .map(|app| app.with_state(()));
    let runtime = table.runtime;
    let added = |app: &Router, header| {
        runtime.block_on(async {
            time(app.clone(), header).await - time(bare.clone(), "content-type").await
        })
    };
    table.row(
        "axum-overhead",
        Some(1.2),
        "ns",
        || added(&ours, "ratelimit-remaining"),
        || added(&peer, "x-ratelimit-remaining"),
    );
    Ok(())
}
