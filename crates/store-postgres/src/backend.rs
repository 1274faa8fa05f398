//! A batch as one transaction of two round trips: lock and load, then save and commit.
//!
//! Waiting for locks keeps processes fair on a hot key. Once a wait times out, batches skip locked rows for a while,
//! so that one stuck row stalls only its own calls.

use std::sync::Arc;
use std::time::Duration;

use catraca::__private::{Answer, Backend, Loaded, Round, Swept};
use catraca::StoreError;
use catraca_core::{BoundOp, CellKey};
use sqlx::{PgConnection, Row};
use tokio::time::Instant;

use crate::database::{Database, array, cell_key, run};
use crate::error::{classify, is_lock_failure};

const SKIP_FOR: Duration = Duration::from_secs(1);
/// Keeps a batch of large results far below the server's limit on one message.
const STATEMENT_BYTES: usize = 8 << 20;

pub(crate) struct Postgres {
    database: Arc<Database>,
    /// Taken while in use, so that a cancelled or failed transaction goes with its connection.
    connection: Option<PgConnection>,
    skip_until: Option<Instant>,
}

enum Failure {
    Locking(sqlx::Error),
    Saving(sqlx::Error),
}

impl Postgres {
    pub fn new(database: Arc<Database>, connection: Option<PgConnection>) -> Self {
        Self { database, connection, skip_until: None }
    }

    /// `None` if a lock timed out.
    async fn attempt(&mut self, ops: &[BoundOp], skip_locked: bool) -> Result<Option<Vec<Answer>>, StoreError> {
        loop {
            let (mut connection, reused) = match self.connection.take() {
                Some(connection) => (connection, true),
                None => (self.database.connect().await?, false),
            };
            let answers = match transact(&self.database, &mut connection, ops, skip_locked).await {
                Ok(answers) => Some(answers),
                Err(Failure::Locking(error)) if is_lock_failure(&error) => {
                    run(&mut connection, "ROLLBACK".into()).await.map_err(classify)?;
                    None
                }
                // The server may have closed the connection while it was idle, and nothing was written.
                Err(Failure::Locking(_)) if reused => continue,
                Err(Failure::Locking(error)) => return Err(classify(error)),
                Err(Failure::Saving(error)) => return Err(classify(error).with_possible_write()),
            };
            self.connection = Some(connection);
            return Ok(answers);
        }
    }
}

impl Backend for Postgres {
    async fn run(&mut self, ops: &Arc<Vec<BoundOp>>) -> Result<Round, StoreError> {
        let mut answers = None;
        if self.skip_until.is_none_or(|until| until <= Instant::now()) {
            answers = self.attempt(ops, false).await?;
        }
        let timed_out = answers.is_none() && self.skip_until.is_none_or(|until| until <= Instant::now());

        // A row that another transaction is inserting cannot be skipped, so halves are tried until its call is alone.
        let mut parts = if answers.is_none() { vec![&ops[..]] } else { Vec::new() };
        let mut answers = answers.unwrap_or_default();
        while let Some(part) = parts.pop() {
            match self.attempt(part, true).await {
                Ok(Some(found)) => answers.extend(found),
                Ok(None) if part.len() == 1 => answers.push(None),
                Ok(None) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
                Err(error) if answers.is_empty() => return Err(error),
                Err(error) => answers.extend(part.iter().map(|_| Some(Err(error.clone())))),
            }
        }
        if timed_out
            || self.skip_until.is_some_and(|until| until > Instant::now()) && answers.iter().any(Option::is_none)
        {
            self.skip_until = Some(Instant::now() + SKIP_FOR);
        }
        Ok(Round { answers, stalled: false })
    }

    async fn sweep(&mut self, cursor: CellKey) -> Result<Swept, StoreError> {
        // Without a connection the store is down or unused, and connecting could hold up the next call.
        let Some(mut connection) = self.connection.take() else { return Ok(Swept::default()) };
        let swept = async {
            let row =
                run(&mut connection, self.database.sweep_sql(cursor)).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
            let last = row.try_get::<Option<&str>, _>(2)?.map(cell_key).transpose()?;
            Ok(Swept { seen: row.try_get::<i64, _>(0)? as u32, deleted: row.try_get::<i64, _>(1)? as u32, last })
        };
        let swept = swept.await.map_err(classify)?;
        self.connection = Some(connection);
        Ok(swept)
    }
}

async fn transact(
    database: &Database,
    connection: &mut PgConnection,
    ops: &[BoundOp],
    skip_locked: bool,
) -> Result<Vec<Answer>, Failure> {
    let mut loaded = Loaded::for_ops(ops);
    let (cells, keys) = (database.table("cells"), array(loaded.keys().map(|key| key.to_string())));
    let (lock_timeout, skip) = if skip_locked { ("2ms", "SKIP LOCKED") } else { ("50ms", "") };
    let mut sql = format!(
        include_str!("sql/lock.sql"),
        cells = cells,
        keys = keys,
        lock_timeout = lock_timeout,
        skip_locked = skip
    );
    if skip_locked {
        sql += &format!(include_str!("sql/read.sql"), cells = cells, keys = keys);
    }
    if ops.iter().any(BoundOp::needs_durability) {
        sql += include_str!("sql/durable.sql");
    }
    let now = database.load(connection, sql, &mut loaded).await.map_err(Failure::Locking)?;
    let answers = ops.iter().map(|op| loaded.apply(op, now)).collect();

    let (mut writes, mut bytes) = (Vec::new(), 0);
    for write in loaded.writes() {
        if bytes > STATEMENT_BYTES {
            run(connection, database.save_sql(&writes)).await.map_err(Failure::Saving)?;
            (writes, bytes) = (Vec::new(), 0);
        }
        bytes += write.value().map_or(0, <[u8]>::len);
        writes.push(write);
    }
    let end = if writes.is_empty() { "ROLLBACK".into() } else { database.save_sql(&writes) + "COMMIT" };
    run(connection, end).await.map_err(Failure::Saving)?;
    Ok(answers)
}
