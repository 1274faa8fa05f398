//! Image generation for credits.

use catraca_axum::{Catraca, SystemClock};
use catraca_examples::studio::{POLICY, Steps, gate, routes};
use catraca_examples::{Flags, Service};
use clap::Parser;

/// Image generation for credits
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Arguments::parse().flags;
    let steps = Steps::new(SystemClock);
    let service = Service::new(
        flags,
        POLICY,
        |store| gate(Catraca::builder(store), steps.clone()),
        |policy| policy,
    )
    .await?;
    service.serve(routes(steps)).await
}
