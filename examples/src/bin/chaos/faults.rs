//! What is done to each store.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use catraca_store_sqlite::rusqlite::Connection;
use xtask::{Cluster, Postgres, Process, Proxy, Redis, eventually};

use crate::workload::under_load;
use crate::{Arguments, Scenario};

/// Longer than the deadline of a key's call.
const OUTAGE: Duration = Duration::from_secs(3);

pub async fn run(arguments: &Arguments, scenario: Scenario) -> Result<String> {
    use Scenario::*;
    let (seed, folder) = (arguments.seed, tempfile::tempdir()?);
    match scenario {
        RedisKilled | RedisWiped => {
            let mut redis = Redis::start(if scenario == RedisKilled {
                "--appendonly yes --appendfsync always"
            } else {
                ""
            })?;
            let fault = |redis: &mut Redis| {
                redis.process = None;
                sleep(OUTAGE);
                redis.restart()
            };
            under_load(&redis.url(), seed, scenario == RedisWiped, || {
                fault(&mut redis)
            })
            .await
        }
        RedisFrozen => {
            let redis = Redis::start("")?;
            under_load(&redis.url(), seed, false, || freeze(&redis.process)).await
        }
        RedisLostReplies => {
            let redis = Redis::start("")?;
            let proxy = Proxy::start(redis.port)?;
            under_load(
                &format!("redis://127.0.0.1:{}", proxy.port),
                seed,
                false,
                || lose_replies(&proxy, b"EVALSHA", seed),
            )
            .await
        }
        RedisFull => {
            let redis = Redis::start("")?;
            let fault = || {
                redis.command("CONFIG SET maxmemory 1")?;
                sleep(OUTAGE);
                redis.command("CONFIG SET maxmemory 0").map(drop)
            };
            under_load(&redis.url(), seed, false, fault).await
        }
        ClusterFailover => {
            let mut cluster = Cluster::start(1)?;
            under_load(&cluster.url(), seed, true, || fail_over(&mut cluster)).await
        }
        ClusterResharded => {
            let cluster = Cluster::start(0)?;
            let (from, to) = (
                cluster.nodes[0].command("CLUSTER MYID")?,
                cluster.nodes[1].command("CLUSTER MYID")?,
            );
            let reshard = format!(
                "--cluster reshard 127.0.0.1:{} --cluster-from {from} --cluster-to {to}",
                cluster.nodes[0].port
            );
            let fault = || {
                cluster.nodes[0]
                    .command(&format!("{reshard} --cluster-slots 3000 --cluster-yes"))
                    .map(drop)
            };
            under_load(&cluster.url(), seed, false, fault).await
        }
        PostgresKilled => {
            let mut postgres = Postgres::start()?;
            let fault = |postgres: &mut Postgres| {
                postgres.crash();
                sleep(OUTAGE);
                postgres.restart()
            };
            under_load(&postgres.url(), seed, false, || fault(&mut postgres)).await
        }
        PostgresFrozen => {
            let postgres = Postgres::start()?;
            under_load(&postgres.url(), seed, false, || freeze(&postgres.process)).await
        }
        PostgresLostReplies => {
            let postgres = Postgres::start()?;
            let proxy = Proxy::start(postgres.port)?;
            let url = postgres
                .url()
                .replace(&postgres.port.to_string(), &proxy.port.to_string());
            under_load(&url, seed, false, || {
                lose_replies(&proxy, b"COMMIT\0", seed)
            })
            .await
        }
        PostgresLockedRows => {
            let postgres = Postgres::start()?;
            let hold = "BEGIN; SELECT FROM catraca_cells FOR UPDATE SKIP LOCKED; SELECT pg_sleep(3); COMMIT";
            under_load(&postgres.url(), seed, false, || {
                Postgres::sql_at(&postgres.url(), hold).map(drop)
            })
            .await
        }
        SqliteLocked => {
            let file = folder.path().join("chaos.db");
            let fault = || {
                let frozen = Connection::open(&file)?;
                frozen.execute_batch("BEGIN IMMEDIATE")?;
                sleep(OUTAGE);
                Ok(())
            };
            under_load(&format!("sqlite:{}", file.display()), seed, false, fault).await
        }
        SqliteFull => match &arguments.disk {
            Some(disk) => {
                under_load(
                    &format!("sqlite:{}", disk.join("chaos.db").display()),
                    seed,
                    false,
                    || fill(disk),
                )
                .await
            }
            None => on_a_small_disk(folder.path(), seed),
        },
        LedgerSqlite | LedgerPostgres => bail!("a ledger scenario breaks no store alone"),
    }
}

fn freeze(server: &Option<Process>) -> Result<()> {
    let server = server.as_ref().context("the server runs")?;
    server.signal("STOP");
    sleep(OUTAGE);
    server.signal("CONT");
    Ok(())
}

/// Loses the reply to one in five of the messages that hold `word`.
fn lose_replies(proxy: &Proxy, word: &'static [u8], seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    proxy.lose_replies(move |bytes| {
        bytes.windows(word.len()).any(|part| part == word) && random.u8(..5) == 0
    });
    sleep(OUTAGE);
    proxy.lose_replies(|_| false);
    ensure!(proxy.lost() > 0, "no reply was lost");
    Ok(())
}

/// Cuts the first primary's replica off, lets the primary acknowledge more writes, and kills it.
fn fail_over(cluster: &mut Cluster) -> Result<()> {
    let role = |node: &Redis| node.command("INFO replication").unwrap_or_default();
    let follows = format!("master_port:{}", cluster.nodes[0].port);
    let replica = cluster
        .nodes
        .iter()
        .position(|node| role(node).contains(&follows))
        .context("the primary has a replica")?;
    cluster.nodes[0].command("ACL SETUSER default -psync -sync")?;
    cluster.nodes[0].command("CLIENT KILL TYPE replica")?;
    sleep(Duration::from_millis(500));
    cluster.nodes[0].process = None;
    eventually("the replica takes over", || {
        role(&cluster.nodes[replica]).contains("role:master")
    })
}

fn fill(disk: &Path) -> Result<()> {
    // An empty log must grow to take a write.
    Connection::open(disk.join("chaos.db"))?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    ensure!(
        std::fs::write(disk.join("ballast"), vec![0; 64 << 20]).is_err(),
        "the disk is not full"
    );
    sleep(OUTAGE);
    Ok(std::fs::remove_file(disk.join("ballast"))?)
}

/// Runs this program again, with a tmpfs that only it sees.
fn on_a_small_disk(folder: &Path, seed: u64) -> Result<String> {
    let script = format!(
        "mount -t tmpfs -o size=32m none \"$1\" && exec \"$0\" sqlite-full --seed {seed} --disk \"$1\""
    );
    let output = Command::new("unshare")
        .args(["-rm", "sh", "-c", &script])
        .arg(std::env::current_exe()?)
        .arg(folder)
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout)
        .split_once(": ")
        .unwrap_or_default()
        .1
        .trim()
        .to_owned();
    ensure!(
        output.status.success(),
        "{report} {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(report)
}
