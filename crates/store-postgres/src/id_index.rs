//! Builds the index on the ids of a long journal, without blocking charges.

use catraca::StoreError;
use sqlx::{PgConnection, Row};

use crate::database::Database;
use crate::error::classify;
use crate::text::run;

/// The first half of the advisory lock's key: "cati" in ASCII. The other half is the table's OID.
const LOCK_CLASS: i32 = 0x6361_7469;

/// Does nothing if the index is there, or if another process is building it.
pub(crate) async fn build(database: &Database) -> Result<(), StoreError> {
    let mut builder = database.hosts.connect().await?;
    if is_valid(database, &mut builder).await? {
        return Ok(());
    }

    // The build cannot run in a transaction, and a lock of the session would not survive a pooler. So
    // a second connection holds the lock. Its last statement takes no snapshot for the build to wait on.
    let (journal, index) = (database.table("journal"), database.table("journal_id"));
    let mut guard = database.hosts.connect().await?;
    let locking = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
         SELECT pg_try_advisory_xact_lock({LOCK_CLASS}, '{journal}'::regclass::oid::int);
         SET LOCAL idle_in_transaction_session_timeout = 0"
    );
    if !is_true(&mut guard, locking).await? || is_valid(database, &mut builder).await? {
        return Ok(());
    }

    // An interrupted build leaves an invalid index, so drop that first.
    let name = database.unqualified("journal_id");
    for sql in [
        format!("DROP INDEX CONCURRENTLY IF EXISTS {index}"),
        format!("CREATE INDEX CONCURRENTLY {name} ON {journal} (id COLLATE \"C\")"),
    ] {
        run(&mut builder, sql).await.map_err(classify)?;
    }
    Ok(())
}

async fn is_valid(database: &Database, connection: &mut PgConnection) -> Result<bool, StoreError> {
    let index = database.table("journal_id");
    let sql = format!("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('{index}')");
    is_true(connection, sql).await
}

async fn is_true(connection: &mut PgConnection, sql: String) -> Result<bool, StoreError> {
    let rows = run(connection, sql).await.map_err(classify)?;
    rows.first()
        .map_or(Ok(false), |it| it.try_get(0))
        .map_err(classify)
}
