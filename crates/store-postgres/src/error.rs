//! Classifies Postgres errors. Only those listed as outages can let a limit fail open.

use std::borrow::Cow;

use catraca::{StoreError, StoreErrorKind};
use catraca_node::{certificate_advice, kind_of_io};

pub(crate) const UNDEFINED_TABLE: &str = "42P01";
pub(crate) const UNIQUE_VIOLATION: &str = "23505";
pub(crate) const READ_ONLY: &str = "25006";
pub(crate) const LOCK_TIMEOUT: &str = "55P03";
pub(crate) const DEADLOCK: &str = "40P01";
pub(crate) const CANCELLED: &str = "57014";

/// The connection failed, or the server is stopping or starting.
const OUTAGES: [&str; 9] = [
    "08000", "08001", "08003", "08004", "08006", "57P01", "57P02", "57P03", "57P05",
];
/// SQLSTATE prefixes that mean overload: a conflict between transactions, a lack of disk, memory or
/// connections, a size above a limit, a timeout, and a server that is read-only for now.
const OVERLOADS: [&str; 8] = [
    "40", "53", "54", "55", CANCELLED, "25P03", "25P04", READ_ONLY,
];
const CORRUPTIONS: [&str; 2] = ["XX001", "XX002"];

/// PgBouncer gives all its errors this code, so they are distinguished by their messages.
const POOLER: &str = "08P01";
const POOLER_OUTAGES: [&str; 5] = [
    "server conn crashed",
    "cannot connect to server",
    "server login has been failing",
    "shutting down",
    "client_login_timeout",
];
const POOLER_OVERLOADS: [&str; 3] = ["no more connections", "query_wait_timeout", "query_timeout"];

fn code(error: &sqlx::Error) -> Option<Cow<'_, str>> {
    error.as_database_error()?.code()
}

pub(crate) fn has_code(error: &sqlx::Error, codes: &[&str]) -> bool {
    code(error).is_some_and(|code| codes.contains(&&*code))
}

pub(crate) fn classify(error: sqlx::Error) -> StoreError {
    let advice = certificate_advice(&error.to_string());
    StoreError::new(kind_of(&error), format!("Postgres: {error}{advice}")).with_source(error)
}

fn kind_of(error: &sqlx::Error) -> StoreErrorKind {
    match error {
        sqlx::Error::Io(error) => kind_of_io(error),
        _ => kind_of_code(&code(error).unwrap_or_default(), &error.to_string()),
    }
}

pub(crate) fn kind_of_code(code: &str, message: &str) -> StoreErrorKind {
    let pooler_says =
        |words: &[&str]| code == POOLER && words.iter().any(|word| message.contains(word));

    if OUTAGES.contains(&code) || pooler_says(&POOLER_OUTAGES) {
        StoreErrorKind::Unavailable
    } else if OVERLOADS.iter().any(|start| code.starts_with(start))
        || pooler_says(&POOLER_OVERLOADS)
    {
        StoreErrorKind::Overloaded
    } else if CORRUPTIONS.contains(&code) {
        StoreErrorKind::Corrupt
    } else {
        StoreErrorKind::Misconfigured
    }
}

pub(crate) fn misconfigured(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Misconfigured, message)
}
