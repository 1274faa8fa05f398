//! Orders over gRPC.

use catraca_examples::orders::{POLICY, gate, routes};
use catraca_examples::{Flags, Service};
use catraca_tower::Catraca;
use clap::Parser;

/// Orders over gRPC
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
    service.serve(routes()).await
}
