use std::fmt;

use catraca_tower::PolicyError;

/// An error in a gateway's settings, policy or key file. The message says what to change.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct GatewayError(String);

impl GatewayError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// An error at byte `offset` of `text`. The message begins with the line number.
    pub(crate) fn at(text: &str, offset: usize, message: impl fmt::Display) -> Self {
        let line = text.bytes().take(offset).filter(|it| *it == b'\n').count() + 1;
        Self(format!("line {line}: {message}"))
    }

    pub(crate) fn of_toml(text: &str, error: &toml::de::Error) -> Self {
        Self::at(
            text,
            error.span().unwrap_or_default().start,
            error.message(),
        )
    }
}

impl From<PolicyError> for GatewayError {
    fn from(error: PolicyError) -> Self {
        Self(error.to_string())
    }
}

/// Prints the same text as `Display`, because an error returned from `main` is printed with `Debug`.
impl fmt::Debug for GatewayError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
