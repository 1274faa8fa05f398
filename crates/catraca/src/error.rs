use crate::{StoreError, StoreErrorKind};

/// Why a call has no answer, or why a key's work may not run. A refusal by a limit is a [`Decision`](crate::Decision).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store is down, overloaded or unreadable.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A setting or an argument is out of range, or the API was used wrongly. The text names the fix.
    #[error("{0}")]
    Invalid(String),
    /// A cost is above its limit, so [waiting](crate::Limiter::wait) cannot help.
    #[error("the cost is above the limit itself, so waiting cannot help")]
    NeverFits,
    /// An earlier attempt with this key is still running. Try again soon.
    #[error("an earlier attempt with this idempotency key is still running")]
    InProgress,
    /// The key was first used with another fingerprint.
    #[error("this idempotency key was already used for a different request")]
    KeyReused,
    /// An earlier attempt may have taken effect, and the key is held for an operator.
    #[error("the outcome of an earlier attempt with this idempotency key is unknown")]
    OutcomeUnknown,
    /// The work is done, but its result could not be kept, as when it is too large.
    #[error("the work for this idempotency key is done, but its result could not be kept")]
    NotReplayable,
    /// Another attempt took the key over, so this one's result does not count.
    #[error("another attempt took this idempotency key over")]
    Lost,
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }
}

pub(crate) fn overloaded(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Overloaded, message)
}

/// The error of a store whose tasks have gone.
pub fn runtime_stopped() -> StoreError {
    StoreError::new(
        StoreErrorKind::Misconfigured,
        "the runtime on which the store was opened has stopped: open the store on the runtime that serves requests, \
         or keep its own runtime running",
    )
}

pub(crate) fn wrong_reply() -> StoreError {
    StoreError::new(
        StoreErrorKind::Unsupported,
        "the store answered with the outcome of another operation",
    )
}
