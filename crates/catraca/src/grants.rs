//! Grants and blocks. They live in a small table in the store, of which each process keeps a copy, so a check costs no round trip.

mod copy;
mod grant;
mod page;
mod table;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use catraca_core::__private::MAX_PERIOD;
use tokio::runtime::Handle;

use self::copy::LocalCopy;
pub use self::grant::{Grant, GrantKind, Standing};
use self::page::{Entry, Name};
pub use self::table::MAX_GRANTS;
use self::table::Table;
use crate::breaker::Breaker;
use crate::observer::Observers;
use crate::seal::{Label, Seals};
use crate::{Error, Event, EventKind, Observer, Store};

const POLL_EVERY: Duration = Duration::from_secs(1);
const MAX_REASON_CHARACTERS: usize = 500;

/// The grants and blocks of one store. Clones share everything.
#[derive(Clone)]
pub struct Grants(Arc<Inner>);

struct Inner {
    /// One change or refresh at a time, so that the copy never goes back.
    table: tokio::sync::Mutex<Table>,
    copy: LocalCopy,
    seals: Seals,
    observers: Observers,
    is_followed: AtomicBool,
}

impl Grants {
    /// It follows the store from now on, or else from its first use inside a runtime.
    pub fn new(store: impl Store, deadline: Duration, seals: Seals, observers: Observers) -> Self {
        let grants = Self(Arc::new(Inner {
            copy: LocalCopy::new(store.injected_clock()),
            table: Table::new(Breaker::new(Box::new(store), deadline)).into(),
            seals,
            observers,
            is_followed: AtomicBool::new(false),
        }));
        grants.follow();
        grants
    }

    /// Whether there is none, as far as this process knows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        if !self.0.is_followed.load(Relaxed) {
            self.follow();
        }
        self.0.copy.is_empty()
    }

    /// What this process last saw for `subject`.
    pub fn find(&self, rule: &str, subject: &[&str]) -> Option<Standing> {
        self.0.copy.find(&Name::of(rule, subject))
    }

    /// It replaces any earlier one of that subject.
    pub async fn put(
        &self,
        rule: &str,
        subject: &[&str],
        label: &Label,
        kind: GrantKind,
        length: Duration,
        reason: &str,
    ) -> Result<Grant, Error> {
        if !(Duration::from_millis(1)..=MAX_PERIOD).contains(&length) {
            return Err(Error::invalid(
                "a grant or a block lasts from 1 ms to 10 years",
            ));
        }
        if reason.chars().count() > MAX_REASON_CHARACTERS {
            return Err(Error::invalid(format!(
                "a reason can have at most {MAX_REASON_CHARACTERS} characters"
            )));
        }

        let name = Name::of(rule, subject);
        let label = self.0.seals.store_label(name.place_of_label(), label);
        let entry = |now| Entry::new(rule, &kind, now + length, reason, &label);
        let entry = self
            .0
            .table
            .lock()
            .await
            .put(name, entry, &self.0.copy)
            .await?;
        Ok(entry.describe(&name, &self.0.seals))
    }

    /// Returns whether there was one.
    pub async fn revoke(&self, rule: &str, subject: &[&str]) -> Result<bool, Error> {
        let table = self.0.table.lock().await;
        table.remove(Name::of(rule, subject), &self.0.copy).await
    }

    /// Those in force, the first to end first.
    pub async fn list(&self) -> Result<Vec<Grant>, Error> {
        self.refresh().await?;
        let mut grants = Vec::new();
        self.0
            .copy
            .for_each(|name, entry| grants.push(entry.describe(name, &self.0.seals)));
        grants.sort_by_key(|grant| grant.until);
        Ok(grants)
    }

    /// Brings the copy up to date.
    pub async fn refresh(&self) -> Result<(), Error> {
        Ok(self.0.table.lock().await.refresh(&self.0.copy).await?)
    }

    #[cold]
    fn follow(&self) {
        if let Ok(runtime) = Handle::try_current()
            && !self.0.is_followed.swap(true, Relaxed)
        {
            runtime.spawn(Follower(Arc::downgrade(&self.0)).run());
        }
    }
}

/// If its runtime stops, the next use starts another.
struct Follower(Weak<Inner>);

impl Follower {
    /// Through an outage the copy stays as it is, so a block holds.
    async fn run(self) {
        let mut was_failing = false;
        while let Some(inner) = self.0.upgrade() {
            let result = inner.table.lock().await.refresh(&inner.copy).await;
            if let (Err(error), false) = (&result, was_failing) {
                let event = Event::new(EventKind::StoreFailed, None, None);
                inner.observers.observe(&event.with_error(error));
            }
            was_failing = result.is_err();

            drop(inner);
            tokio::time::sleep(POLL_EVERY).await;
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(inner) = self.0.upgrade() {
            inner.is_followed.store(false, Relaxed);
        }
    }
}

impl std::fmt::Debug for Grants {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Grants").finish_non_exhaustive()
    }
}
