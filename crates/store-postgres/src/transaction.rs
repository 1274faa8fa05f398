//! A batch as one transaction of two round trips: lock and load, then save and commit.

use catraca::__private::{Answer, Loaded};
use catraca_core::BoundOp;
use sqlx::PgConnection;

use crate::database::{Database, array, run};

/// Keeps a batch of large results far below the server's limit on one message.
const STATEMENT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Locking {
    /// Gives each absent cell a row, and waits for locks.
    Creating,
    /// Saves that step, and starts again if a cell turns out to be absent.
    Existing,
    /// Creates rows, and reads without a lock those that others hold.
    Skipping,
}

pub(crate) enum Failure {
    Locking(sqlx::Error),
    Saving(sqlx::Error),
}

/// Also says whether every cell existed.
pub(crate) async fn transact(
    database: &Database,
    connection: &mut PgConnection,
    ops: &[BoundOp],
    locking: Locking,
) -> Result<(Vec<Answer>, bool), Failure> {
    let mut loaded = Loaded::for_ops(ops);
    let sql = lock_sql(database, ops, &loaded, locking);
    let mut now = database
        .load(connection, sql, &mut loaded)
        .await
        .map_err(Failure::Locking)?;
    let was_warm = loaded.keys().all(|key| loaded.value(key).is_some());
    if locking == Locking::Existing && !was_warm {
        // The locks go first, or they would be taken out of order.
        loaded = Loaded::for_ops(ops);
        let sql = format!(
            "ROLLBACK;{}",
            lock_sql(database, ops, &loaded, Locking::Creating)
        );
        now = database
            .load(connection, sql, &mut loaded)
            .await
            .map_err(Failure::Locking)?;
    }
    let answers = ops.iter().map(|op| loaded.apply(op, now)).collect();

    let (mut writes, mut bytes) = (Vec::new(), 0);
    for write in loaded.writes() {
        if bytes > STATEMENT_BYTES {
            run(connection, database.save_sql(&writes))
                .await
                .map_err(Failure::Saving)?;
            (writes, bytes) = (Vec::new(), 0);
        }
        bytes += write.value().map_or(0, <[u8]>::len);
        writes.push(write);
    }
    let end = if writes.is_empty() {
        "ROLLBACK".into()
    } else {
        database.save_sql(&writes) + "COMMIT"
    };
    run(connection, end).await.map_err(Failure::Saving)?;
    Ok((answers, was_warm))
}

fn lock_sql(database: &Database, ops: &[BoundOp], loaded: &Loaded, locking: Locking) -> String {
    let (cells, keys) = (
        database.table("cells"),
        array(loaded.keys().map(|key| key.to_string())),
    );
    let (lock_timeout, skip) = if locking == Locking::Skipping {
        ("2ms", "SKIP LOCKED")
    } else {
        ("50ms", "")
    };
    let mut sql = format!(include_str!("sql/begin.sql"), lock_timeout = lock_timeout);
    if locking != Locking::Existing {
        sql += &format!(include_str!("sql/create.sql"), cells = cells, keys = keys);
    }
    sql += &format!(
        include_str!("sql/lock.sql"),
        cells = cells,
        keys = keys,
        skip_locked = skip
    );
    if locking == Locking::Skipping {
        sql += &format!(include_str!("sql/read.sql"), cells = cells, keys = keys);
    }
    if ops.iter().any(BoundOp::needs_durability) {
        sql += include_str!("sql/durable.sql");
    }
    sql
}
