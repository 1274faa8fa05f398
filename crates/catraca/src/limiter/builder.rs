use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::counters::Counters;
use super::reservation::Reservations;
use super::wait_queues::WaitQueues;
use super::{Inner, Limiter};
use crate::breaker::Breaker;
use crate::observer::Observers;
use crate::{Error, Observer, Store};

/// The settings of a [`Limiter`].
///
/// ```
/// use std::time::Duration;
/// use catraca_store_memory::{Limiter, MemoryStore};
///
/// # let shared_store = MemoryStore::new();
/// let limiter = Limiter::builder(shared_store)
///     .deadline(Duration::from_millis(100))
///     .fallback(MemoryStore::new())
///     .build()?;
/// # Ok::<(), catraca::Error>(())
/// ```
#[must_use]
pub struct LimiterBuilder {
    store: Box<dyn Store>,
    fallback: Option<Box<dyn Store>>,
    deadline: Duration,
    cache_denials: bool,
    observers: Observers,
}

impl LimiterBuilder {
    pub(super) fn new(store: Box<dyn Store>) -> Self {
        let deadline = Duration::from_millis(500);
        Self {
            store,
            fallback: None,
            deadline,
            cache_denials: true,
            observers: Observers::default(),
        }
    }

    /// The timeout for one store call. The default is 500 ms.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Replaces the built-in store that decides limits [during an outage](crate::OnStoreFailure).
    /// The built-in store holds 100,000 counters in memory.
    pub fn fallback(self, store: impl Store) -> Self {
        Self {
            fallback: Some(Box::new(store)),
            ..self
        }
    }

    /// Whether to cache denials for up to a second, so that repeating a denied check does not call
    /// the store. A reset or refund through another limiter can take that long to show. On by
    /// default.
    pub fn cache_denials(self, cache_denials: bool) -> Self {
        Self {
            cache_denials,
            ..self
        }
    }

    /// Adds an observer.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.add(observer);
        self
    }

    /// # Errors
    ///
    /// The deadline is zero or above an hour.
    pub fn build(self) -> Result<Limiter, Error> {
        Breaker::check_deadline(self.deadline)?;
        Ok(self.finish())
    }

    pub(super) fn finish(self) -> Limiter {
        Limiter(Arc::new(Inner {
            counters: Counters::new(self.store, self.deadline, self.cache_denials),
            fallback: self.fallback.map_or_else(OnceLock::new, |store| {
                Counters::fallback(store, self.deadline).into()
            }),
            deadline: self.deadline,
            observers: self.observers,
            wait_queues: WaitQueues::default(),
            reservations: Reservations::new(self.deadline),
        }))
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder")
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}
