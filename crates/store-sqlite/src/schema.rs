//! Opening a file, which other processes may be doing at the same moment.

use std::path::Path;
use std::time::{Duration, Instant};

use catraca::{StoreError, StoreErrorKind};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::error::{classify, is_busy};

const VERSION: i64 = 1;
const PATIENCE: Duration = Duration::from_secs(10);

/// Opens a connection to a file that is in WAL mode and has this release's tables.
pub(crate) fn open(path: &Path) -> Result<Connection, StoreError> {
    let unopened = |error| {
        let error = classify(error);
        let message = format!("cannot open {}: {error}", path.display());
        StoreError::new(error.kind(), message).with_source(error)
    };
    let mut connection = Connection::open(path).map_err(unopened)?;

    let started = Instant::now();
    // Switching to WAL reports a busy file without waiting for it.
    let (mode, version) = loop {
        match prepare(&mut connection) {
            Err(error) if is_busy(&error) && started.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => break result.map_err(unopened)?,
        }
    };

    if mode != "wal" {
        let message = format!(
            "{path:?} is not a file that processes can share: give a path, or use the memory store"
        );
        return Err(StoreError::new(StoreErrorKind::Misconfigured, message));
    }
    if version != VERSION {
        let message = format!(
            "{} has Catraca's schema {version}, and this release reads {VERSION}: upgrade Catraca",
            path.display()
        );
        return Err(StoreError::new(StoreErrorKind::Unsupported, message));
    }
    Ok(connection)
}

/// Looks without creating or changing anything.
pub(crate) fn check_exists(path: &Path) -> Result<(), StoreError> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
    let why = match connection.and_then(|connection| has_tables(&connection)) {
        Ok(true) => return Ok(()),
        Ok(false) => "it has no tables of Catraca's".into(),
        Err(error) => error.to_string(),
    };
    let message = format!("cannot open {}: {why}", path.display());
    Err(StoreError::new(StoreErrorKind::Misconfigured, message))
}

/// Asks for WAL mode and creates missing tables. Returns the journal mode and the schema's version.
fn prepare(connection: &mut Connection) -> rusqlite::Result<(String, i64)> {
    let mode = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;

    if !has_tables(connection)? {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !has_tables(&transaction)? {
            transaction.execute_batch(include_str!("sql/schema.sql"))?;
        }
        transaction.commit()?;
    }

    let query = "SELECT max(version) FROM catraca_version";
    let version = connection.query_row(query, [], |row| row.get(0))?;
    Ok((mode, version))
}

/// By a query, since the connection's cached schema would not show what another process has just made.
fn has_tables(connection: &Connection) -> rusqlite::Result<bool> {
    connection.query_row(
        "SELECT count(*) FROM sqlite_schema WHERE name = 'catraca_version'",
        [],
        |row| row.get(0),
    )
}
