//! How time and space grow with keys and with time.

use std::time::{Duration, Instant};

use anyhow::Result;
use catraca::{Idempotency, Limiter, ManualClock, Quota};
use catraca_benches::{Servers, claim_and_complete, keys, limit, quantile, roomy, throughput};
use catraca_store_memory::MemoryStore;
use catraca_store_postgres::PostgresStore;
use futures_util::FutureExt;
use xtask::Postgres;

use crate::compare::leak;
use crate::compare::memory::bytes;

/// The p99 and the worst of these nanoseconds, in microseconds.
fn tail(mut samples: Vec<f64>) -> String {
    format!(
        "{:.1} µs, {:.0} µs",
        quantile(&mut samples, 0.99) / 1e3,
        quantile(&mut samples, 1.0) / 1e3
    )
}

pub fn memory() -> Result<()> {
    println!(
        "| Keys | Check | Bytes a key, GCRA | Sliding, one hit | Growing: p99, worst | Swept: p99, worst |\n|--:|--:|--:|--:|--:|--:|"
    );
    for count in [10_000, 1_000_000, 10_000_000] {
        let (clock, mut names, api) = (ManualClock::new(), keys(count), roomy("api"));
        let store = MemoryStore::builder()
            .max_counters((count * 2).max(2_000_000))
            .clock(clock.clone())
            .build();
        let limiter = Limiter::new(store.clone());
        let check = |name: &String| {
            assert!(
                limiter
                    .check(api.of(name))
                    .now_or_never()
                    .unwrap()
                    .unwrap()
                    .is_allowed()
            );
        };
        let timed = |name: &String| {
            let started = Instant::now();
            check(name);
            started.elapsed().as_nanos() as f64
        };
        let growing = tail(names.iter().map(timed).collect());

        fastrand::shuffle(&mut names);
        let (names, started) = (
            names.iter().take(2_000_000).cloned().collect::<Vec<_>>(),
            Instant::now(),
        );
        names.iter().cycle().take(2_000_000).for_each(check);
        let each = started.elapsed().as_nanos() / 2_000_000;

        clock.advance(Duration::from_secs(3600));
        let mut samples = Vec::new();
        while store.counters() > 1000 {
            samples.extend(names[..1000].iter().map(timed));
            std::thread::sleep(Duration::from_micros(100));
        }
        println!(
            "| {count} | {each} ns | {:.0} | {:.0} | {growing} | {} |",
            bytes("gcra", count),
            bytes("sliding", count),
            tail(samples)
        );
    }
    Ok(())
}

pub async fn latency() -> Result<()> {
    const COUNT: usize = 20_000;
    let (servers, names) = (Servers::start()?, leak(keys(COUNT)));
    let size = |store: &str| -> Result<f64> {
        Ok(match store {
            "redis" => servers
                .redis
                .command("INFO memory")?
                .lines()
                .find_map(|line| line.strip_prefix("used_memory:"))
                .unwrap_or("0")
                .trim()
                .parse()?,
            "postgres" => Postgres::sql_at(
                &servers.postgres.url(),
                "SELECT pg_total_relation_size('catraca_cells')",
            )?
            .parse()?,
            "sqlite" => {
                let db = catraca_store_sqlite::rusqlite::Connection::open(
                    servers.folder.path().join("ours.db"),
                )?;
                db.query_row(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
                    [],
                    |row| row.get(0),
                )?
            }
            _ => catraca_benches::resident_bytes(),
        })
    };
    println!(
        "| Store | Check: median, p99 | Claim and complete: median, p99 | Bytes a counter | Bytes a key |\n|---|--:|--:|--:|--:|"
    );
    for (name, store) in servers.stores().await? {
        let (limiter, idempotency, api) = (
            leak(Limiter::new(store.clone())),
            leak(Idempotency::new(store)),
            leak(limit("api", Quota::per_hour(1).gcra())),
        );
        let (mut cells, mut sizes) = (Vec::new(), vec![size(name)?]);
        for claims in [false, true] {
            let mut samples = tokio::spawn(async move {
                let mut samples = Vec::new();
                for name in names {
                    let started = Instant::now();
                    match claims {
                        false => assert!(limiter.check(api.of(name)).await.unwrap().is_allowed()),
                        true => claim_and_complete(idempotency, name).await,
                    }
                    samples.push(started.elapsed().as_secs_f64() * 1e6);
                }
                samples
            })
            .await?;
            cells.push(format!(
                "{:.1} µs, {:.1} µs",
                quantile(&mut samples, 0.5),
                quantile(&mut samples, 0.99)
            ));
            sizes.push(size(name)?);
        }
        cells.extend(
            sizes
                .windows(2)
                .map(|pair| format!("{:.0}", (pair[1] - pair[0]) / COUNT as f64)),
        );
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

pub async fn soak() -> Result<()> {
    let (servers, names, api) = (Servers::start()?, leak(keys(10_000)), leak(roomy("api")));
    let limiter = leak(
        Limiter::builder(PostgresStore::connect(&servers.postgres.url()).await?)
            .deadline(Duration::from_secs(5))
            .build()?,
    );
    println!(
        "| Minute | Checks a second | Table and index | Heap-only updates |\n|--:|--:|--:|--:|"
    );
    for minute in 1..=5 {
        let check = move |random| async move {
            assert!(
                limiter
                    .check(api.of(&names[random as usize % names.len()]))
                    .await
                    .unwrap()
                    .is_allowed()
            );
        };
        let rate = throughput(64, Duration::from_secs(60), check).await;
        let survey = "SELECT pg_size_pretty(pg_total_relation_size(relid)) || ' | ' || round(100.0 * n_tup_hot_upd / n_tup_upd, 1) || '%' \
                      FROM pg_stat_user_tables WHERE relname = 'catraca_cells'";
        println!(
            "| {minute} | {rate:.0} | {} |",
            Postgres::sql_at(&servers.postgres.url(), survey)?
        );
    }
    Ok(())
}
