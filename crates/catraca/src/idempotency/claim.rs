use std::sync::Arc;

use catraca_core::__private::{KeyAction, OwnerReply, OwnerToken};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::heartbeat::Ending;
use super::{Completion, Key, Terms};
use crate::{Error, StoreError, StoreErrorKind};

/// The right to run a key's work. A heartbeat renews its lease for as long as it lives.
///
/// Dropping it leaves the outcome unknown, never the key free: the effect may have happened. If recording an end
/// fails, it is tried again in the background.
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
pub struct Claim(pub(super) Arc<Attempt>);

/// One try at a key's work, shared by every handle on its claim.
#[derive(Debug)]
pub(super) struct Attempt {
    pub key: Key,
    pub terms: Terms,
    pub owner: OwnerToken,
    pub number: u32,
    pub started: Instant,
    pub state: Mutex<State>,
}

#[derive(Debug)]
pub(super) struct State {
    /// Taken by whatever ends the attempt, so that it ends once.
    pub heartbeat: Option<oneshot::Sender<Ending>>,
    pub mark: Mark,
}

/// What the work has said about its effect.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    None,
    NothingHappened,
    EffectDone,
    /// A [`Completion`] was made, and has not been committed.
    Uncommitted,
    /// The attempt has ended, or its end is being recorded.
    Ended,
}

impl Claim {
    pub(super) fn new(
        key: Key,
        terms: Terms,
        owner: OwnerToken,
        number: u32,
        started: Instant,
        heartbeat: oneshot::Sender<Ending>,
    ) -> Self {
        let state = Mutex::new(State {
            heartbeat: Some(heartbeat),
            mark: Mark::None,
        });
        Self(Arc::new(Attempt {
            key,
            terms,
            owner,
            number,
            started,
            state,
        }))
    }

    /// Counts from 1. Above 1, an earlier attempt may have had its effect.
    pub fn attempt(&self) -> u32 {
        self.0.number
    }

    /// An idempotency key to pass to a downstream provider: a UUID that follows from the scope, the key and the
    /// fingerprint alone, so every attempt has the same.
    pub fn downstream_key(&self) -> String {
        self.0.key.downstream()
    }

    /// Records the result for retries. One above the size limit is recorded as done, without its bytes.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] after a takeover, or the store's error.
    pub async fn complete(self, result: &[u8]) -> Result<(), Error> {
        self.finish(Some(result)).await
    }

    /// Frees the key, because nothing happened.
    ///
    /// # Errors
    ///
    /// As for [`complete`](Self::complete).
    pub async fn release(self) -> Result<(), Error> {
        self.end(self.0.terms.release(self.0.owner, false)).await
    }

    /// Leaves the outcome unknown, as dropping does, and waits until that is recorded.
    ///
    /// # Errors
    ///
    /// As for [`complete`](Self::complete).
    pub async fn abandon(self) -> Result<(), Error> {
        self.end(KeyAction::Abandon {
            owner: self.0.owner,
        })
        .await
    }

    /// Prepares `result`, as JSON, to be committed with the application's own transaction.
    ///
    /// # Errors
    ///
    /// The result cannot be written as JSON.
    pub fn completion<T: Serialize>(self, result: T) -> Result<Completion<T>, Error> {
        let json = serde_json::to_vec(&result)
            .map_err(|error| Error::invalid(format!("the result is not JSON: {error}")))?;
        self.completion_of(Some(&json), result)
    }

    /// Takes the one right to end the attempt, and leaves `mark` in its place.
    pub(super) fn take_heartbeat(&self, mark: Mark) -> Result<oneshot::Sender<Ending>, Error> {
        let mut state = self.0.state.lock();
        let Some(heartbeat) = state.heartbeat.take() else {
            return Err(Error::invalid(
                "this claim has ended: a key is completed once",
            ));
        };
        state.mark = mark;
        Ok(heartbeat)
    }

    /// The action is on its way when this returns, whether or not the future is awaited.
    fn end(&self, action: KeyAction) -> impl Future<Output = Result<(), Error>> + use<> {
        let sent = self
            .take_heartbeat(Mark::Ended)
            .map(|heartbeat| send_ending(heartbeat, Some(action)));

        async move {
            let recorded = sent?;
            match recorded.await? {
                OwnerReply::Applied | OwnerReply::Completed => Ok(()),
                OwnerReply::Lost => Err(Error::Lost),
            }
        }
    }
}

/// For the code that runs the work and lends it the claim. Not part of the API.
#[doc(hidden)]
impl Claim {
    pub fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// Whether it is the claim on `key`, whatever the fingerprint.
    pub fn holds(&self, key: &Key) -> bool {
        self.0.key.name == key.name
    }

    pub fn mark(&self) -> Mark {
        self.0.state.lock().mark
    }

    pub fn set_mark(&self, mark: Mark) {
        let mut state = self.0.state.lock();
        if state.heartbeat.is_some() {
            state.mark = mark;
        }
    }

    pub fn max_result(&self) -> usize {
        self.0.terms.max_result
    }

    /// `None` is a result that cannot be kept.
    pub fn finish(&self, result: Option<&[u8]>) -> impl Future<Output = Result<(), Error>> + use<> {
        self.end(self.0.terms.complete(&self.0.key, self.0.owner, result))
    }

    /// Takes back an attempt that never ran, without forgetting an earlier one's unknown outcome.
    pub fn withdraw(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        self.end(self.0.terms.release(self.0.owner, true))
    }
}

/// Sends the ending at once. The future tells how the first try at recording it went.
pub(super) fn send_ending(
    heartbeat: oneshot::Sender<Ending>,
    action: Option<KeyAction>,
) -> impl Future<Output = Result<OwnerReply, StoreError>> {
    let (reply, recorded) = oneshot::channel();
    // If the task has gone, `reply` is dropped here, and the future reports that.
    let _ = heartbeat.send(Ending { action, reply });

    async move { recorded.await.unwrap_or_else(|_| Err(runtime_gone())) }
}

pub(super) fn runtime_gone() -> StoreError {
    StoreError::new(
        StoreErrorKind::Unavailable,
        "the runtime stopped before the key was recorded: drain it first",
    )
}
