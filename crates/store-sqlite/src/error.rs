use catraca::{StoreError, StoreErrorKind};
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
        Some(DiskFull) => StoreErrorKind::Overloaded,
        Some(DatabaseBusy | DatabaseLocked) => StoreErrorKind::Timeout,
        Some(CannotOpen | NotADatabase | PermissionDenied | ReadOnly) => {
            StoreErrorKind::Misconfigured
        }
        Some(DatabaseCorrupt) | None => StoreErrorKind::Corrupt,
        Some(_) => StoreErrorKind::Unavailable,
    };
    StoreError::new(kind, format!("SQLite: {error}")).with_source(error)
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let stopped = |error| {
        StoreError::new(StoreErrorKind::Unavailable, "SQLite's thread has stopped")
            .with_source(error)
    };
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}
