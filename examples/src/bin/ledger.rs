//! Transfers that happen exactly once.

use std::time::Duration;

use catraca_axum::{Catraca, Policy};
use catraca_examples::ledger::{Isolation, POLICY, gate, routes};
use catraca_examples::{Flags, Service};
use clap::Parser;

/// Transfers that happen exactly once, on --store sqlite:PATH or postgres://…
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// The lease, in place of the policy's
    #[arg(long, value_name = "N")]
    lease_ms: Option<u64>,
    /// The isolation level on Postgres
    #[arg(long, default_value = "read-committed")]
    isolation: Isolation,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        flags,
        lease_ms,
        isolation,
    } = Arguments::parse();
    let adjust = move |policy: Policy| match lease_ms {
        Some(lease) => policy.map_idempotency(|_, rule| rule.lease(Duration::from_millis(lease))),
        None => policy,
    };
    let service = Service::new(
        flags.clone(),
        POLICY,
        |store| gate(Catraca::builder(store)),
        adjust,
    )
    .await?;
    let routes = routes(&flags, service.store.clone(), isolation)?;
    service.serve(routes).await
}
