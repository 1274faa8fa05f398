use catraca::{StoreError, StoreErrorKind};

pub(crate) const UNDEFINED_TABLE: &str = "42P01";

pub(crate) fn has_code(error: &sqlx::Error, codes: &[&str]) -> bool {
    error
        .as_database_error()
        .and_then(|error| error.code())
        .is_some_and(|code| codes.contains(&&*code))
}

/// A lock timeout or a deadlock, after which the transaction has certainly done nothing.
pub(crate) fn is_lock_failure(error: &sqlx::Error) -> bool {
    has_code(error, &["55P03", "40P01"])
}

pub(crate) fn classify(error: sqlx::Error) -> StoreError {
    let class = error
        .as_database_error()
        .and_then(|error| error.code())
        .unwrap_or_default();
    let kind = match (&error, class.get(..2)) {
        (sqlx::Error::Configuration(_) | sqlx::Error::Tls(_), _) => StoreErrorKind::Misconfigured,
        (sqlx::Error::Io(error), _) if error.kind() == std::io::ErrorKind::InvalidData => {
            StoreErrorKind::Misconfigured
        }
        // Authorization, an unknown database or schema, and missing rights or tables.
        (_, Some("28" | "3D" | "3F" | "42")) => StoreErrorKind::Misconfigured,
        // A conflict between transactions, or a server out of disk, memory or connections.
        (_, Some("40" | "53" | "55")) => StoreErrorKind::Overloaded,
        _ => StoreErrorKind::Unavailable,
    };
    StoreError::new(kind, format!("Postgres: {error}")).with_source(error)
}

pub(crate) fn misconfigured(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Misconfigured, message)
}
