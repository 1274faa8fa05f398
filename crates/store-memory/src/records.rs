//! Idempotency cells. They have a budget of their own, so counters cannot crowd them out, and only expiry removes one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use catraca::{StoreError, StoreErrorKind, Timestamp};
use catraca_core::__private::{ClaimReply, Digest, Reply};
use catraca_core::{BoundOp, CellKey, Outcome};
use parking_lot::Mutex;

use crate::clock::StoreClock;

/// What the two trees and the allocator spend on a cell.
const OVERHEAD: usize = 144;
const SWEEP_STEP: usize = 256;

#[derive(Debug)]
pub(crate) struct Records {
    shards: [Mutex<Shard>; 16],
    bytes: AtomicUsize,
    max_bytes: usize,
}

#[derive(Debug, Default)]
struct Shard {
    cells: BTreeMap<CellKey, (Timestamp, Box<[u8]>)>,
    by_expiry: BTreeSet<(Timestamp, CellKey)>,
}

impl Records {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            shards: Default::default(),
            bytes: 0.into(),
            max_bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn apply(
        &self,
        name: &Digest,
        op: &BoundOp,
        clock: &StoreClock,
    ) -> Result<Outcome, StoreError> {
        if self.bytes() >= self.max_bytes {
            self.shards
                .iter()
                .for_each(|shard| _ = self.sweep_step(shard, clock));
        }
        let mut shard = self.shards[usize::from(name[0]) % self.shards.len()].lock();
        let (outcome, writes) = op.apply(
            |key| shard.cells.get(key).map(|(_, value)| &**value),
            clock.now(),
        )?;
        if outcome.0 == Reply::Claim(ClaimReply::Claimed { attempt: 1 })
            && !writes.is_empty()
            && self.bytes() >= self.max_bytes
        {
            return Err(StoreError::new(
                StoreErrorKind::Overloaded,
                "the memory store is full: see `max_record_bytes`",
            ));
        }
        for write in writes {
            self.remove(&mut shard, write.key());
            if let Some(value) = write.value() {
                self.bytes.fetch_add(value.len() + OVERHEAD, Relaxed);
                shard.by_expiry.insert((write.expires_at(), write.key()));
                shard
                    .cells
                    .insert(write.key(), (write.expires_at(), value.into()));
            }
        }
        Ok(outcome)
    }

    fn remove(&self, shard: &mut Shard, key: CellKey) {
        if let Some((expires_at, value)) = shard.cells.remove(&key) {
            shard.by_expiry.remove(&(expires_at, key));
            self.bytes.fetch_sub(value.len() + OVERHEAD, Relaxed);
        }
    }

    pub fn sweep(&self, clock: &StoreClock) {
        for shard in &self.shards {
            while self.sweep_step(shard, clock) {}
        }
    }

    /// Returns whether more may have expired.
    fn sweep_step(&self, shard: &Mutex<Shard>, clock: &StoreClock) -> bool {
        let (mut shard, now) = (shard.lock(), clock.now());
        for _ in 0..SWEEP_STEP {
            match shard.by_expiry.first() {
                Some(&(expires_at, key)) if expires_at <= now => self.remove(&mut shard, key),
                _ => return false,
            }
        }
        true
    }
}
