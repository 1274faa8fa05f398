use catraca::{StoreError, StoreErrorKind};
use redis::{ErrorKind, RedisError};

pub(crate) fn classify(error: RedisError) -> StoreError {
    let text = error.to_string();
    let kind = match error.kind() {
        ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig => {
            StoreErrorKind::Misconfigured
        }
        _ if error.is_timeout() => StoreErrorKind::Timeout,
        _ => kind_of(&format!("{} {text}", error.code().unwrap_or_default())),
    };
    StoreError::new(kind, format!("Redis: {text}")).with_source(error)
}

/// An error that a command met inside a script.
pub(crate) fn from_script(text: &str) -> StoreError {
    StoreError::new(kind_of(text), format!("Redis: {text}"))
}

/// By words, since scripts and the cluster's client pass an error on only as text.
fn kind_of(text: &str) -> StoreErrorKind {
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if has(&["OOM", "TRYAGAIN"]) {
        StoreErrorKind::Overloaded
    } else if has(&[
        "NOAUTH",
        "WRONGPASS",
        "NOPERM",
        "uthentication",
        "certificate",
        "can't access",
        "can't run",
        "cluster support",
    ]) {
        StoreErrorKind::Misconfigured
    } else if has(&["WRONGTYPE", "user_script"]) && !has(&["READONLY"]) {
        StoreErrorKind::Corrupt
    } else {
        StoreErrorKind::Unavailable
    }
}

pub(crate) fn misconfigured(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Misconfigured, message)
}
