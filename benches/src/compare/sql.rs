//! The SQL stores beside the statements that a team would write for itself: a prepared GCRA upsert for each check, and
//! an insert and an update for each key.

use anyhow::Result;
use catraca::{Clock, Idempotency, Limiter, Store, SystemClock};
use catraca_benches::{BURST, Servers, claim_and_complete, keys, roomy};
use catraca_store_postgres::PostgresStore;
use catraca_store_sqlite::SqliteStore;
use catraca_store_sqlite::rusqlite::{Connection, Params};
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::{Call, Table, leak, pick};

const TOLERANCE: i64 = (BURST as i64 - 1) * 1_000_000;
const CLAIM: &str = "INSERT INTO keys VALUES ($1, NULL, $2) ON CONFLICT DO NOTHING";
const COMPLETE: &str = "UPDATE keys SET response = $1 WHERE key = $2 AND response IS NULL";

fn upsert(greatest: &str) -> String {
    format!(
        "INSERT INTO limits VALUES ($1, $2 + 1000000) ON CONFLICT (key) DO UPDATE \
         SET paid_at = {greatest}(limits.paid_at, $2) + 1000000 WHERE limits.paid_at <= $2 + {TOLERANCE}"
    )
}

fn now() -> i64 {
    SystemClock.now().as_unix_micros() as i64
}

fn our_checks(store: impl Store, names: &'static [String]) -> impl Call<BoxFuture<'static, ()>> {
    let (limiter, api) = (leak(Limiter::new(store)), leak(roomy("api")));
    move |random| {
        Box::pin(async move {
            assert!(
                limiter
                    .check(api.of(pick(names, random)))
                    .await
                    .unwrap()
                    .is_allowed()
            );
        }) as BoxFuture<'static, ()>
    }
}

fn our_keys(store: impl Store) -> impl Call<BoxFuture<'static, ()>> {
    let keys = leak(Idempotency::new(store));
    move |random: u64| {
        Box::pin(async move { claim_and_complete(keys, &random.to_string()).await })
            as BoxFuture<'static, ()>
    }
}

type Job = Box<dyn FnOnce(&Connection) + Send>;

/// One thread that owns the connection, so that callers never wait for SQLite's lock.
struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    fn start(servers: &Servers, synchronous: &str) -> Result<&'static Self> {
        let db = Connection::open(servers.folder.path().join(format!("peer-{synchronous}.db")))?;
        db.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}; PRAGMA cache_size = -16000;
             PRAGMA wal_autocheckpoint = 4000"
        ))?;
        db.execute_batch(&format!(
            include_str!("peer.sql"),
            options = "WITHOUT ROWID"
        ))?;
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        std::thread::spawn(move || {
            std::iter::from_fn(|| queue.blocking_recv()).for_each(|job| job(&db));
        });
        Ok(leak(Self(jobs)))
    }

    async fn change_one(&self, sql: &'static str, parameters: impl Params + Send + 'static) {
        let (reply, changed) = oneshot::channel();
        self.0
            .send(Box::new(move |db| {
                _ = reply.send(db.prepare_cached(sql).unwrap().execute(parameters).unwrap());
            }))
            .unwrap();
        assert_eq!(changed.await, Ok(1));
    }
}

pub(super) fn sqlite_rows(table: &mut Table<'_>, servers: &Servers) -> Result<()> {
    let open = |name| {
        table
            .runtime
            .block_on(SqliteStore::open(servers.folder.path().join(name)))
    };
    let (for_limits, for_keys, names, upsert) = (
        open("limits.db")?,
        open("keys.db")?,
        leak(keys(10_000)),
        leak(upsert("max")),
    );
    let (normal, full) = (
        Writer::start(servers, "NORMAL")?,
        Writer::start(servers, "FULL")?,
    );
    table.load(
        "sqlite-64",
        1.5,
        64,
        our_checks(for_limits, names),
        move |random| normal.change_one(upsert, (pick(names, random), now())),
    );
    let peer = move |random: u64| async move {
        full.change_one(CLAIM, (random.to_string(), now())).await;
        full.change_one(COMPLETE, ([b'x'; 200], random.to_string()))
            .await;
    };
    table.load("sqlite-keys-64", 5.0, 64, our_keys(for_keys), peer);
    Ok(())
}

pub(super) fn postgres_rows(table: &mut Table<'_>, servers: &Servers) -> Result<()> {
    let (url, names, upsert) = (
        servers.postgres.url(),
        leak(keys(10_000)),
        leak(upsert("greatest")).as_str(),
    );
    xtask::Postgres::sql_at(
        &url,
        &format!(include_str!("peer.sql"), options = "WITH (fillfactor = 70)"),
    )
    .map(drop)?;
    let store = table.runtime.block_on(PostgresStore::connect(&url))?;
    let pool = leak(
        table.runtime.block_on(
            sqlx::postgres::PgPoolOptions::new()
                .max_connections(16)
                .test_before_acquire(false)
                .connect(&url),
        )?,
    );
    let change_one = move |query: sqlx::query::Query<'static, _, _>| async move {
        assert_eq!(query.execute(pool).await.unwrap().rows_affected(), 1);
    };

    for (name, target, names) in [
        ("postgres-64", 3.0, &names[..]),
        ("postgres-hot", 8.0, &names[..1]),
    ] {
        let peer =
            move |random| change_one(sqlx::query(upsert).bind(pick(names, random)).bind(now()));
        table.load(name, target, 64, our_checks(store.clone(), names), peer);
    }
    let peer = move |random: u64| async move {
        change_one(sqlx::query(CLAIM).bind(random.to_string()).bind(now())).await;
        change_one(
            sqlx::query(COMPLETE)
                .bind([b'x'; 200])
                .bind(random.to_string()),
        )
        .await;
    };
    table.load("postgres-keys-64", 1.0, 64, our_keys(store), peer);
    Ok(())
}
