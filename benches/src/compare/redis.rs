//! The Redis store beside one Lua GCRA call for each check, on a multiplexed connection.

use anyhow::Result;
use catraca::{Limiter, Quota, Verdict};
use catraca_benches::{BURST, Servers, keys, limit, roomy};
use catraca_store_redis::RedisStore;
use redis::aio::MultiplexedConnection;

use super::{Table, leak, pick};

struct Peer(MultiplexedConnection, redis::Script);

impl Peer {
    async fn allows(&self, rule: &str, name: &str, interval: u64, burst: u32) -> bool {
        let mut call = self.1.key(format!("{rule}:{name}"));
        let (allowed, _remaining, _wait): (bool, u64, u64) = call
            .arg(interval)
            .arg(burst)
            .invoke_async(&mut self.0.clone())
            .await
            .unwrap();
        allowed
    }
}

pub(super) fn rows(table: &mut Table<'_>, servers: &Servers) -> Result<()> {
    let (url, names) = (servers.redis.url(), leak(keys(10_000)));
    let limiter = leak(Limiter::new(
        table.runtime.block_on(RedisStore::connect(&url))?,
    ));
    let connection = table
        .runtime
        .block_on(redis::Client::open(url)?.get_multiplexed_async_connection())?;
    let peer = leak(Peer(
        connection,
        redis::Script::new(include_str!("gcra.lua")),
    ));
    let [a, b, c] = ["a", "b", "c"].map(|name| leak(roomy(name)));
    let theirs = move |rule, random| peer.allows(rule, pick(names, random), 1_000_000, BURST);

    for (name, target, callers) in [("redis-1", 0.9, 1), ("redis-64", 1.0, 64)] {
        let ours = move |random| async move {
            assert!(
                limiter
                    .check(a.of(pick(names, random)))
                    .await
                    .unwrap()
                    .is_allowed()
            );
        };
        table.load(name, target, callers, ours, move |random| async move {
            assert!(theirs("a", random).await);
        });
    }

    let ours = move |random| async move {
        assert!(
            limiter
                .check([a, b, c].map(|it| it.of(pick(names, random))))
                .await
                .unwrap()
                .is_allowed()
        );
    };
    let three = move |random| async move {
        assert_eq!(
            tokio::join!(
                theirs("a", random),
                theirs("b", random),
                theirs("c", random)
            ),
            (true, true, true)
        );
    };
    table.load("redis-three-limits", 1.5, 64, ours, three);

    let hourly = leak(limit("flood", Quota::per_hour(1).gcra()));
    let (ours, theirs) = (
        move || limiter.check(hourly.of("acme")),
        move || peer.allows("flood", "acme", 3_600_000_000, 1),
    );
    assert!(table.runtime.block_on(ours())?.is_allowed() && table.runtime.block_on(theirs()));
    let denied =
        move |_| async move { assert_eq!(ours().await.unwrap().verdict(), Verdict::Denied) };
    table.load("redis-flood", 10.0, 64, denied, move |_| async move {
        assert!(!theirs().await);
    });
    Ok(())
}
