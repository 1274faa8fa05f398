//! Breaks real servers and services under load, on loopback, and audits what was admitted and
//! executed.

mod books;
mod faults;
mod fleet;
mod gateway;
mod ledger;
mod metering;
mod newcomers;
mod streams;
mod turns;
mod unchecked;
mod workload;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

/// Breaks servers and services under load, and audits what was admitted and executed
#[derive(Parser)]
#[command(name = "cargo xtask chaos")]
struct Arguments {
    /// The default is all
    scenarios: Vec<Scenario>,
    /// Chooses the faults and the keys
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The transfers of a ledger scenario, or the calls of a metering, gateway or books one
    #[arg(long, default_value_t = 10_000)]
    keys: usize,
    /// The faults of such a scenario
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Moves the ledger's completion out of its transaction, so that the audit should fail
    #[arg(long)]
    commit_alone: bool,
    /// Lets a retry take over a key behind the gateways, so that the audit should fail
    #[arg(long)]
    without_hold: bool,
    /// Takes the idempotency rule out of the books' scenarios, so that the audit should fail
    #[arg(long)]
    without_keys: bool,
    /// Makes this process the gateways' upstream
    #[arg(long, hide = true)]
    upstream_port: Option<u16>,
    #[arg(long, hide = true)]
    upstream_log: Option<std::path::PathBuf>,
    /// The small disk of sqlite-full, once it is mounted
    #[arg(long, hide = true)]
    disk: Option<std::path::PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    LedgerSqlite,
    LedgerPostgres,
    MeteringRedis,
    MeteringPostgres,
    /// Two of them, before an upstream that is killed and frozen
    Gateways,
    /// Two of them behind nginx, restarted in turn, with their log on a full disk
    GatewaysRestarted,
    BooksSqlite,
    BooksPostgres,
    /// 20 processes on one account, across a network
    BooksFleet,
    /// 20 gateways whose priced and unpriced routes share a limit, across a network
    BooksMixedRoutes,
    /// Two gateways and the receiver are killed while balances cross their thresholds
    WebhooksSqlite,
    WebhooksPostgres,
    /// With every write synced to its log
    RedisKilled,
    /// With nothing on disk, which loses what it had
    RedisWiped,
    /// Across a network
    RedisFrozen,
    RedisLostReplies,
    RedisFull,
    /// Beside 200 callers who replay 900 KB
    RedisHeavyTenant,
    /// 20 processes on one counter, across a network
    RedisFleet,
    /// Four accounts drop 1,000 streams each at once
    RedisManyStreams,
    /// Processes start beside a grant and a block, across a network
    RedisNewProcesses,
    /// To a replica that is behind, which loses acknowledged writes
    ClusterFailover,
    /// A primary stays frozen, and its replica takes over
    ClusterFrozen,
    ClusterResharded,
    /// The same under tenants who make one metered call after another
    ClusterReshardedMetered,
    SentinelFailover,
    SentinelFrozen,
    PostgresKilled,
    /// Across a network
    PostgresFrozen,
    PostgresLostReplies,
    PostgresLockedRows,
    PostgresHeavyTenant,
    PostgresFleet,
    /// The application's transactions hold every connection of the pooler
    PgbouncerFull,
    SqliteLocked,
    SqliteHeavyTenant,
    /// On a small tmpfs, which needs Linux's user namespaces
    SqliteFull,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let (Some(port), Some(log)) = (arguments.upstream_port, &arguments.upstream_log) {
        return gateway::upstream::serve(port, log).await;
    }
    let scenarios = if arguments.scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &arguments.scenarios
    };

    let mut failed = 0;
    for &scenario in scenarios {
        let name = scenario
            .to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default();
        let audit = match scenario {
            Scenario::LedgerSqlite | Scenario::LedgerPostgres => {
                ledger::run(&arguments, scenario == Scenario::LedgerPostgres).await
            }
            Scenario::MeteringRedis | Scenario::MeteringPostgres => {
                metering::run(&arguments, scenario == Scenario::MeteringPostgres).await
            }
            Scenario::Gateways => gateway::run(&arguments).await,
            Scenario::GatewaysRestarted => gateway::rolling::run(&arguments).await,
            Scenario::BooksSqlite | Scenario::BooksPostgres => {
                books::run(&arguments, scenario == Scenario::BooksPostgres).await
            }
            Scenario::BooksFleet => books::one_account::run().await,
            Scenario::BooksMixedRoutes => books::mixed_routes::run().await,
            Scenario::WebhooksSqlite | Scenario::WebhooksPostgres => {
                books::webhooks::run(&arguments, scenario == Scenario::WebhooksPostgres).await
            }
            _ => faults::run(&arguments, scenario).await,
        };
        match audit {
            Ok(report) => println!("ok   {name}: {report}"),
            Err(error) => {
                failed += 1;
                println!("FAIL {name}: {error:#}");
            }
        }
    }

    ensure!(
        failed == 0,
        "{failed} of {} scenarios failed",
        scenarios.len()
    );
    Ok(())
}
