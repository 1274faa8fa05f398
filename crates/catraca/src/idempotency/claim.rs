use super::attempt::KeyStep;
use super::guard::ClaimGuard;
use crate::Error;

/// The right to run a key's work. Its lease is renewed for as long as it lives.
///
/// Dropping the claim leaves the outcome unknown and never frees the key, since the effect may have happened. If
/// recording the end of a claim fails, the write is retried in the background.
///
/// ```
/// use catraca_store_memory::{Claimed, Idempotency, Key, MemoryStore};
///
/// # #[tokio::main] async fn main() -> Result<(), catraca::Error> {
/// let keys = Idempotency::new(MemoryStore::new());
/// let answer = match keys.claim(&Key::new("acme", "order-7")).await? {
///     Claimed::Replay(answer) => answer,
///     Claimed::New(claim) => {
///         let answer = format!("charged as {}", claim.downstream_key()).into_bytes();
///         claim.complete(&answer).await?;
///         answer
///     }
/// };
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Claim(pub(crate) ClaimGuard);

impl Claim {
    /// The attempt's number, starting at 1. Above 1, an earlier attempt may have had its effect.
    pub fn attempt(&self) -> u32 {
        self.0.attempt.number()
    }

    /// An idempotency key to pass to a downstream provider. It is a UUID derived only from the scope, the key and
    /// the fingerprint, so it is the same in every attempt.
    pub fn downstream_key(&self) -> String {
        self.0.attempt.downstream_key()
    }

    /// Records the result for retries. If the result is above the size limit, the key is recorded as done without
    /// it.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] after a takeover, or the store's error.
    pub async fn complete(self, result: &[u8]) -> Result<(), Error> {
        self.0.end(KeyStep::Complete, Some(result)).await
    }

    /// Frees the key, because nothing happened.
    ///
    /// # Errors
    ///
    /// As for [`complete`](Self::complete).
    pub async fn release(self) -> Result<(), Error> {
        self.0.end(KeyStep::Release, None).await
    }

    /// Reports that the work has failed. By default a retry of the same request then runs.
    ///
    /// # Errors
    ///
    /// As for [`complete`](Self::complete).
    pub async fn fail(self) -> Result<(), Error> {
        self.0.end(KeyStep::Fail, None).await
    }

    /// Leaves the outcome unknown, as dropping does, and waits until that is recorded.
    ///
    /// # Errors
    ///
    /// As for [`complete`](Self::complete).
    pub async fn abandon(self) -> Result<(), Error> {
        self.0.end(KeyStep::Abandon, None).await
    }
}
