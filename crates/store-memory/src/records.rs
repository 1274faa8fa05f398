//! Idempotency cells. They have a budget of their own, so counters cannot crowd them out, and only expiry removes one.
//! Each counts against its scope's share of that budget.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use catraca::__private::{Holder, Shares};
use catraca::{StoreError, StoreErrorKind, Timestamp};
use catraca_core::__private::{ClaimReply, Digest, Reply, bad_cursor};
use catraca_core::{BoundOp, CellKey, Namespace, Outcome, Scan, Scanned};
use parking_lot::Mutex;

use crate::clock::StoreClock;

/// What the two trees and the allocator spend on a cell.
const OVERHEAD: usize = 160;
const SWEEP_STEP: usize = 256;
const SCAN_STEP: usize = 1000;

#[derive(Debug)]
pub(crate) struct Records {
    shards: [Mutex<Shard>; 16],
    bytes: Shares,
}

#[derive(Debug, Default)]
struct Shard {
    cells: BTreeMap<CellKey, Cell>,
    by_expiry: BTreeSet<(Timestamp, CellKey)>,
}

#[derive(Debug)]
struct Cell {
    value: Box<[u8]>,
    expires_at: Timestamp,
    scope: Holder,
}

impl Records {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            shards: Default::default(),
            bytes: Shares::new(max_bytes),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.total()
    }

    pub fn apply(
        &self,
        name: &Digest,
        scope: Holder,
        op: &BoundOp,
        clock: &StoreClock,
    ) -> Result<Outcome, StoreError> {
        if !self.bytes.has_room(scope) {
            for shard in &self.shards {
                self.sweep_step(shard, clock);
            }
        }
        let mut shard = self.shards[usize::from(name[0]) % self.shards.len()].lock();
        let (outcome, writes) = op.apply(
            |key| shard.cells.get(key).map(|cell| &*cell.value),
            clock.now(),
        )?;
        if outcome.0 == Reply::Claim(ClaimReply::Claimed { attempt: 1 })
            && !writes.is_empty()
            && !self.bytes.has_room(scope)
        {
            return Err(StoreError::new(
                StoreErrorKind::Overloaded,
                "the memory store has no room for more records of this scope: see `max_record_bytes`",
            ));
        }
        for write in writes {
            self.remove(&mut shard, write.key());
            if let Some(value) = write.value() {
                self.bytes.record(scope, 0, value.len() + OVERHEAD);
                shard.by_expiry.insert((write.expires_at(), write.key()));
                let cell = Cell {
                    value: value.into(),
                    expires_at: write.expires_at(),
                    scope,
                };
                shard.cells.insert(write.key(), cell);
            }
        }
        Ok(outcome)
    }

    /// Its cursor is a shard's number, and the last key that was seen there.
    pub fn scan(&self, scan: &Scan) -> Result<Scanned, StoreError> {
        let read = |cursor: &str| {
            let (number, key) = cursor.split_once('-')?;
            Some((number.parse::<usize>().ok()?, key.parse::<CellKey>().ok()))
        };
        let (number, after) = scan
            .cursor()
            .map_or(Some((0, None)), read)
            .ok_or_else(bad_cursor)?;
        let shard = self.shards.get(number).ok_or_else(bad_cursor)?.lock();

        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let cells: Vec<_> = shard
            .cells
            .range((start, Bound::Unbounded))
            .take(SCAN_STEP)
            .collect();
        let next = match cells.last() {
            Some((last, _)) if cells.len() == SCAN_STEP => Some(format!("{number}-{last}")),
            _ => (number + 1 < self.shards.len()).then(|| format!("{}-", number + 1)),
        };

        let wanted = cells
            .iter()
            .filter(|(_, cell)| cell.value.starts_with(scan.prefix()));
        let wanted = wanted.map(|(key, cell)| (**key, cell.value.to_vec()));
        Ok(scan.answer(&Namespace::default(), wanted, cells.len() as u64, next))
    }

    fn remove(&self, shard: &mut Shard, key: CellKey) {
        if let Some(cell) = shard.cells.remove(&key) {
            shard.by_expiry.remove(&(cell.expires_at, key));
            self.bytes
                .record(cell.scope, cell.value.len() + OVERHEAD, 0);
        }
    }

    pub fn sweep(&self, clock: &StoreClock) {
        for shard in &self.shards {
            while self.sweep_step(shard, clock) {}
        }
    }

    /// Returns whether more may have expired.
    fn sweep_step(&self, shard: &Mutex<Shard>, clock: &StoreClock) -> bool {
        let mut shard = shard.lock();
        let now = clock.now();
        for _ in 0..SWEEP_STEP {
            match shard.by_expiry.first() {
                Some(&(expires_at, key)) if expires_at <= now => self.remove(&mut shard, key),
                _ => return false,
            }
        }
        true
    }
}
