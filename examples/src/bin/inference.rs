//! A model API that sells tokens.

use std::time::Duration;

use catraca_examples::inference::{POLICY, actix_routes, axum_routes, gate};
use catraca_examples::{Flags, Framework, Service};
use catraca_http::Policy;
use clap::Parser;

/// A model API that sells tokens
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// The same policy and business run under either
    #[arg(long, default_value = "axum")]
    framework: Framework,
    /// The lease of each slot and key, in place of the policy's
    #[arg(long, value_name = "N")]
    lease_ms: Option<u64>,
}

fn with_lease(policy: Policy, lease_ms: Option<u64>) -> Policy {
    let Some(lease) = lease_ms.map(Duration::from_millis) else {
        return policy;
    };
    policy
        .map_limits(|_, rule| {
            if rule.is_concurrent() {
                rule.lease(lease)
            } else {
                rule
            }
        })
        .map_idempotency(|_, rule| rule.lease(lease))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        flags,
        framework,
        lease_ms,
    } = Arguments::parse();
    let adjust = move |policy| with_lease(policy, lease_ms);
    match framework {
        Framework::Axum => {
            let builder = |store| gate(catraca_axum::Catraca::builder(store));
            let service = Service::new(flags, POLICY, builder, adjust).await?;
            let routes = axum_routes(service.gate.clone());
            service.serve(routes).await
        }
        Framework::Actix => {
            let builder = |store| gate(catraca_actix::Catraca::builder(store));
            let mut service = Service::new(flags, POLICY, builder, adjust).await?;
            service.handlers_delay = true;
            let gate = service.gate.clone();
            service
                .serve(move |config| actix_routes(gate.clone(), config))
                .await
        }
    }
}
