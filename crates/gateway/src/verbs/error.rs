//! Why a verb can fail.

use catraca_tower::{Error, PolicyError, Refusal};

#[derive(Debug, thiserror::Error)]
pub enum VerbError {
    #[error(transparent)]
    Failed(#[from] Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl From<PolicyError> for VerbError {
    fn from(error: PolicyError) -> Self {
        invalid(error)
    }
}

pub(super) fn invalid(cause: impl ToString) -> VerbError {
    Error::Invalid(cause.to_string()).into()
}
