//! Marketing events.

use catraca_actix::Catraca;
use catraca_examples::tracking::{POLICY, gate, routes};
use catraca_examples::{Flags, Service};
use clap::Parser;

/// Marketing events
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = Service::new(
        Arguments::parse().flags,
        POLICY,
        |store| gate(Catraca::builder(store)),
        |policy| policy,
    )
    .await?;
    service.serve(routes).await
}
