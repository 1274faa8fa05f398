use catraca::{StoreError, StoreErrorKind};
use catraca_node::runtime_stopped;
use rusqlite::ErrorCode;

pub(crate) fn is_busy(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked)
    )
}

pub(crate) fn classify(error: rusqlite::Error) -> StoreError {
    use ErrorCode::*;
    let kind = match error.sqlite_error_code() {
        Some(SystemIoFailure) => StoreErrorKind::Unavailable,
        Some(DatabaseBusy | DatabaseLocked) => StoreErrorKind::Timeout,
        Some(DiskFull | OutOfMemory | TooBig | FileLockingProtocolFailed) => {
            StoreErrorKind::Overloaded
        }
        Some(DatabaseCorrupt) | None => StoreErrorKind::Corrupt,
        Some(_) => StoreErrorKind::Misconfigured,
    };
    StoreError::new(kind, format!("SQLite: {error}")).with_source(error)
}

/// Runs `work` on Tokio's blocking thread pool.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => Err(runtime_stopped().with_source(error)),
    }
}
