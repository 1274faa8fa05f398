mod builder;
mod claim;
mod completion;
mod heartbeat;
mod held;
mod job;
mod key;
mod once;
mod terms;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use catraca_core::__private::{ClaimReply, KeyAction, OwnerToken, Reply, Request};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

pub use self::builder::IdempotencyBuilder;
pub use self::claim::{Claim, Mark};
pub use self::completion::Completion;
use self::heartbeat::{Grant, Heartbeat};
pub use self::held::{HeldKey, HeldPage};
pub use self::job::{Job, Started};
pub use self::key::Key;
pub use self::once::Once;
pub use self::terms::{OnUnknown, Terms};
use crate::breaker::Breaker;
use crate::error::{overloaded, wrong_reply};
use crate::observer::{Attributes, Observers};
use crate::seal::Label;
use crate::shares::Shares;
use crate::{Error, Event, EventKind, KeyState, Observer, Store, StoreError};

/// Runs work once for each key, across all processes on a store. It fails closed: without the store, nothing runs.
/// Clones share everything.
///
/// [`run_once`](Self::run_once) is the usual way in, [`claim`](Self::claim) the manual one, and
/// [`start_job`](Self::start_job) keeps a business identity to one job at a time.
///
/// ```
/// use catraca_store_memory::{Error, Idempotency, Key, MemoryStore};
///
/// # #[tokio::main] async fn main() -> Result<(), catraca::Error> {
/// let keys = Idempotency::new(MemoryStore::new());
/// let charge = |_claim| async { Ok::<_, Error>("charged".to_owned()) };
///
/// assert!(!keys.run_once(&Key::new("acme", "order-7"), charge).await?.replayed);
/// assert!(keys.run_once(&Key::new("acme", "order-7"), charge).await?.replayed);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Idempotency(Arc<Inner>);

struct Inner {
    breaker: Arc<Breaker>,
    terms: Terms,
    /// Attempts that hold their key, up to `max_running`.
    running: Arc<Shares>,
    /// Claims that the store has not answered, or that are being taken back.
    claiming: Arc<Shares>,
    /// The task of each attempt, so that a drain can wait for them.
    heartbeats: TaskTracker,
    observers: Observers,
}

/// The answer of [`Idempotency::claim`].
#[derive(Debug)]
#[must_use]
pub enum Claimed {
    /// The work is this caller's to do.
    New(Claim),
    /// The work was done, with this result.
    Replay(Vec<u8>),
}

impl Idempotency {
    /// Keeps results for 24 hours, under a lease of 30 seconds.
    pub fn new(store: impl Store) -> Self {
        Self::builder(store).finish()
    }

    /// The same with other settings.
    pub fn builder(store: impl Store) -> IdempotencyBuilder {
        IdempotencyBuilder::new(Box::new(store))
    }

    /// Claims the key, or gives its result.
    ///
    /// # Errors
    ///
    /// [`Error::KeyReused`], [`Error::InProgress`], [`Error::OutcomeUnknown`], [`Error::NotReplayable`], or the
    /// store's error.
    pub async fn claim(&self, key: &Key) -> Result<Claimed, Error> {
        self.claim_for(&self.0.terms, key, &Label::new(), None)
            .await
    }

    /// What the store holds for the key. The fingerprint does not matter here.
    ///
    /// # Errors
    ///
    /// The store failed, or no key opens the result.
    pub async fn inspect(&self, key: &Key) -> Result<KeyState, Error> {
        match self.call(key, &KeyAction::Inspect).await? {
            Reply::State(state) => Ok(state),
            Reply::SealedState(mut state) => {
                if let KeyState::Done {
                    result: Some(result),
                    ..
                } = &mut state
                {
                    *result = self.open(key, result)?;
                }
                Ok(state)
            }
            _ => Err(wrong_reply().into()),
        }
    }

    /// Gives a key whose outcome is unknown its result, because the effect turned out to have happened. For
    /// [`run_once`](Self::run_once) the result is JSON.
    ///
    /// # Errors
    ///
    /// The key's outcome is not unknown, or the store failed.
    pub async fn resolve(&self, key: &Key, result: &[u8]) -> Result<(), Error> {
        self.resolve_on(&self.0.terms, key, result).await
    }

    /// Makes the key new again, so that its work can run once more. Returns what it held.
    ///
    /// # Errors
    ///
    /// [`Error::InProgress`] while an attempt runs, or the store's error.
    pub async fn forget(&self, key: &Key) -> Result<KeyState, Error> {
        match self.end_for_operator(key, KeyAction::Forget).await? {
            KeyState::Running { .. } => Err(Error::InProgress),
            before => Ok(before),
        }
    }

    /// For shutdown: refuses new claims from now on, and waits up to `patience` until running work has ended and been
    /// recorded. Returns how many attempts have not.
    pub async fn drain(&self, patience: Duration) -> usize {
        self.0.heartbeats.close();
        let _ = tokio::time::timeout(patience, self.0.heartbeats.wait()).await;
        self.0.heartbeats.len()
    }

    /// Starts the task of a new attempt, and waits for the store's answer to its claim.
    async fn start_attempt(&self, key: &Key, terms: Terms, job: String, label: &Label) -> Grant {
        // Taken first, so that a drain cannot miss a claim that it did not refuse.
        let tracked = self.0.heartbeats.token();
        if self.0.heartbeats.is_closed() {
            return Err(overloaded("this process is shutting down"));
        }

        // Only new work needs a place. Looking first spares the store a claim that would be taken back at once.
        if !self.0.running.has_room(key.scope) {
            let state = self.call(key, &KeyAction::Inspect).await?;
            if !matches!(
                state,
                Reply::State(KeyState::Done { .. }) | Reply::SealedState(_)
            ) {
                return Err(no_place());
            }
        }

        let terms = self.with_seals(terms);
        let heartbeat = Heartbeat {
            inner: self.0.clone(),
            key: *key,
            note: terms.note(key, label),
            terms,
            owner: OwnerToken(uuid::Uuid::new_v4().into_bytes()),
        };
        let (sender, offer) = oneshot::channel();
        tokio::spawn(async move {
            heartbeat.run(job, sender).await;
            drop(tracked);
        });

        match offer.await {
            Ok(offer) => offer.accept(),
            Err(_) => Err(claim::runtime_gone()),
        }
    }

    /// Returns the key as it was before. A result that no key opens is left out, since that must not stop an operator.
    async fn operate(&self, key: &Key, action: KeyAction) -> Result<KeyState, Error> {
        match self.call(key, &action).await? {
            Reply::State(state) => Ok(state),
            Reply::SealedState(mut state) => {
                if let KeyState::Done { result, .. } = &mut state {
                    *result = result.take().and_then(|it| self.open(key, &it).ok());
                }
                Ok(state)
            }
            _ => Err(wrong_reply().into()),
        }
    }

    async fn call(&self, key: &Key, action: &KeyAction) -> Result<Reply, StoreError> {
        self.0
            .breaker
            .call(Request::Key(&key.name, action), key.scope)
            .await
    }

    fn with_seals(&self, terms: Terms) -> Terms {
        Terms {
            seals: self.0.terms.seals.clone(),
            ..terms
        }
    }

    fn open(&self, key: &Key, sealed: &[u8]) -> Result<Vec<u8>, StoreError> {
        self.0
            .terms
            .seals
            .open(key.place_of_result(), sealed)
            .inspect_err(|error| {
                let event = Event::new(EventKind::StoreFailed, None, None);
                self.0.observers.observe(&event.with_error(error));
            })
    }
}

/// The same under a rule's own terms. Not part of the API.
#[doc(hidden)]
impl Idempotency {
    pub async fn claim_for(
        &self,
        terms: &Terms,
        key: &Key,
        label: &Label,
        caller: Option<&dyn Attributes>,
    ) -> Result<Claimed, Error> {
        if key.is_empty {
            return Err(Error::invalid(
                "an idempotency key cannot be empty, or all work without one would run only once",
            ));
        }

        let grant = self
            .start_attempt(key, terms.clone(), String::new(), label)
            .await?;
        let (kind, claimed) = match grant {
            Ok(claim) if claim.attempt() == 1 => (EventKind::Claimed, Claimed::New(claim)),
            Ok(claim) => (EventKind::TookOver, Claimed::New(claim)),
            Err(ClaimReply::Replay(result)) => (EventKind::Replayed, Claimed::Replay(result)),
            Err(ClaimReply::SealedReplay(sealed)) => (
                EventKind::Replayed,
                Claimed::Replay(self.open(key, &sealed)?),
            ),
            Err(other) => return Err(refusal(&other)),
        };

        let event = Event::new(kind, terms.rule.as_deref(), caller);
        self.0.observers.observe(&event);
        Ok(claimed)
    }

    pub async fn resolve_on(&self, terms: &Terms, key: &Key, result: &[u8]) -> Result<(), Error> {
        let action = self.with_seals(terms.clone()).resolve(key, result);
        match self.end_for_operator(key, action).await? {
            KeyState::Unknown { .. } => Ok(()),
            KeyState::Running { .. } => Err(Error::InProgress),
            KeyState::Absent => Err(Error::invalid("there is no such key to resolve")),
            _ => Err(Error::invalid(
                "the key is done, and nothing changes its result",
            )),
        }
    }
}

impl fmt::Debug for Idempotency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotency")
            .field("terms", &self.0.terms)
            .finish_non_exhaustive()
    }
}

fn no_place() -> StoreError {
    overloaded("too many idempotent operations are running: see `max_running`")
}

/// The error for a claim that the store did not grant.
fn refusal(reply: &ClaimReply) -> Error {
    match reply {
        ClaimReply::InProgress { .. } => Error::InProgress,
        ClaimReply::Mismatch => Error::KeyReused,
        ClaimReply::Unknown => Error::OutcomeUnknown,
        ClaimReply::TooLarge => Error::NotReplayable,
        ClaimReply::Retired => Error::Lost,
        ClaimReply::Claimed { .. } | ClaimReply::Replay(_) | ClaimReply::SealedReplay(_) => {
            wrong_reply().into()
        }
    }
}
