//! In-memory books for tests. They have no size cap, and are lost when the process exits.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use catraca::__private::{Activity, BooksStore, Charges, JournalMark, Page, Sum};
use catraca::{Clock, StoreError, SystemClock, Timestamp};
use catraca_core::__private::books::{Holder, Posting};
use catraca_core::{BoundOp, CellKey, Namespace, Outcome, Write, async_trait};
use parking_lot::Mutex;

use crate::sums;

/// Clones share their data.
#[derive(Clone, Default)]
pub(crate) struct MemoryBooks {
    clock: Option<Arc<dyn Clock>>,
    namespace: Namespace,
    tables: Arc<Mutex<Tables>>,
}

#[derive(Default)]
struct Tables {
    cells: HashMap<CellKey, (Timestamp, Vec<u8>)>,
    by_expiry: BTreeSet<(Timestamp, CellKey)>,
    /// An entry's position is its index plus one.
    journal: Vec<Posting>,
}

impl MemoryBooks {
    pub fn new(clock: Option<Arc<dyn Clock>>) -> Self {
        Self {
            clock,
            ..Self::default()
        }
    }

    fn now(&self) -> Timestamp {
        self.clock.as_deref().unwrap_or(&SystemClock).now()
    }
}

impl Tables {
    fn save(&mut self, write: &Write) {
        let key = write.key();
        if let Some((expires_at, _)) = self.cells.remove(&key) {
            self.by_expiry.remove(&(expires_at, key));
        }
        if let Some(value) = write.value() {
            self.cells.insert(key, (write.expires_at(), value.to_vec()));
            self.by_expiry.insert((write.expires_at(), key));
        }
    }
}

#[async_trait]
impl BooksStore for MemoryBooks {
    fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    fn kind_for_metrics(&self) -> &'static str {
        "memory"
    }

    fn injected_clock(&self) -> Option<Arc<dyn Clock>> {
        self.clock.clone()
    }

    async fn execute(&self, op: BoundOp, _deadline: Instant) -> Result<Outcome, StoreError> {
        let mut tables = self.tables.lock();
        let load = |key: &CellKey| Some(&tables.cells.get(key)?.1[..]);
        let (outcome, writes) = op.apply(load, self.now())?;

        writes.iter().for_each(|write| tables.save(write));
        for posting in outcome.postings() {
            let position = tables.journal.len() as u64 + 1;
            tables.journal.push(Posting {
                position,
                ..(**posting).clone()
            });
        }
        Ok(outcome)
    }

    async fn due(&self, limit: usize) -> Result<Vec<(CellKey, Vec<u8>)>, StoreError> {
        let (tables, now) = (self.tables.lock(), self.now());
        let due = tables
            .by_expiry
            .iter()
            .take_while(|(expires_at, _)| *expires_at <= now);
        let cells = due
            .take(limit)
            .map(|(_, key)| (*key, tables.cells[key].1.clone()));
        Ok(cells.collect())
    }

    async fn postings(&self, page: &Page) -> Result<Vec<Posting>, StoreError> {
        let is_wanted = |posting: &&Posting| {
            page.period.contains(&posting.at)
                && page.kind.is_none_or(|it| it == posting.kind)
                && page.id.iter().all(|it| *it == posting.id)
                && sums::is_of(posting, page.owner.as_ref(), &page.subject)
        };
        let tables = self.tables.lock();
        let later = tables.journal.iter().skip(page.after as usize);
        Ok(later.filter(is_wanted).take(page.limit).cloned().collect())
    }

    async fn nth_latest(
        &self,
        owner: Option<&str>,
        later: usize,
    ) -> Result<Option<JournalMark>, StoreError> {
        let tables = self.tables.lock();
        let mut entries = tables
            .journal
            .iter()
            .rev()
            .filter(|it| owner.is_none_or(|owner| owner == it.owner));
        Ok(entries.nth(later).map(|it| JournalMark {
            position: it.position as i64,
            at: it.at,
        }))
    }

    async fn charges(&self, wanted: &Charges) -> Result<Vec<Sum>, StoreError> {
        Ok(sums::charges(&self.tables.lock().journal, wanted))
    }

    async fn cells(
        &self,
        prefix: &[u8],
        after: CellKey,
        limit: usize,
    ) -> Result<Vec<(CellKey, Vec<u8>)>, StoreError> {
        let tables = self.tables.lock();
        let wanted = tables
            .cells
            .iter()
            .filter(|(key, (_, value))| **key > after && value.starts_with(prefix));
        let mut cells = Vec::from_iter(wanted.map(|(key, (_, value))| (*key, value.clone())));
        cells.sort();
        cells.truncate(limit);
        Ok(cells)
    }

    async fn activities(
        &self,
        accounts: &[Holder],
        period: &Range<Timestamp>,
    ) -> Result<Vec<Activity>, StoreError> {
        let tables = self.tables.lock();
        let activity = |account: &Holder| {
            let (_, cell) = tables.cells.get(&account.account_key())?;
            let is_own = |it: &&Posting| it.owner == account.owner && it.balance == account.balance;
            Some(sums::activity(
                cell,
                tables.journal.iter().filter(is_own),
                period,
            ))
        };
        Ok(accounts.iter().filter_map(activity).collect())
    }
}
