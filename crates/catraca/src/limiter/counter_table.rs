//! A sharded, bounded table of decoded counters in this process's memory.

mod key;
mod locked;
mod occupancy;
mod shard;

use std::fmt;

use catraca_core::__private::{CounterAction, NamedCharge, Reply, Span};

use self::key::Keys;
use self::locked::Locked;
use self::shard::{Padded, Shard, shard_of};
use super::limit::{MAX_CELLS, MAX_LIMITS};
use crate::{Clock, Decision, StoreError, StoreErrorKind, Timestamp};

const SWEEP_STEP: usize = 256;

/// The counters of the memory store, and of the built-in fallback store.
pub struct CounterTable {
    keys: Keys,
    shards: Box<[Padded]>,
}

impl CounterTable {
    /// An empty table that holds up to `max_counters`.
    pub fn new(max_counters: usize) -> Self {
        // Enough counters in each shard that they fill evenly, and few enough that growing one is a
        // short pause.
        let for_size = (max_counters / 16_384).clamp(1, 4096);
        let for_threads = (max_counters / 4096).min(64);
        let shards = 1 << for_size.max(for_threads).ilog2();
        let cap = (max_counters / shards).min(u16::MAX.into());
        Self {
            keys: Keys::new(),
            shards: (0..shards)
                .map(|_| Padded(Shard::new(cap).into()))
                .collect(),
        }
    }

    /// The number of counters in the table.
    pub fn count(&self) -> usize {
        self.shards
            .iter()
            .map(|Padded(shard)| shard.lock().len())
            .sum()
    }

    /// Applies a check. `None` means that nothing was changed. A check of a single existing counter
    /// needs one lock and cannot add or remove entries, so it skips the bookkeeping for multiple
    /// locks.
    #[inline(always)]
    pub fn check(
        &self,
        charges: &[NamedCharge<'_>],
        valid: Span,
        clock: &(impl Clock + ?Sized),
    ) -> Option<Decision> {
        if let [charge] = charges {
            let key = self.keys.of(charge);
            let mut shard = shard_of(&key, &self.shards).lock();
            if let Some(place) = shard.find(&key) {
                // The clock is read here, while the processor waits for the entry to reach its cache.
                let now = clock.now();
                let counters = std::slice::from_mut(shard.counter_mut(place));
                return CounterAction::Check { valid }
                    .apply(charges, counters, now)
                    .into_decision();
            }
        }
        self.decide(charges, &CounterAction::Check { valid }, clock)
    }

    /// Applies a check or a settlement. `None` means that nothing was changed.
    #[inline(never)]
    pub fn decide(
        &self,
        charges: &[NamedCharge<'_>],
        action: &CounterAction,
        clock: &(impl Clock + ?Sized),
    ) -> Option<Decision> {
        self.apply(charges, action, clock).ok()?.into_decision()
    }

    /// Applies `action`. The cases of one and two limits are compiled separately, so that the
    /// compiler unrolls every loop. That halves the time of the benchmark `memory-two-limits`.
    #[inline(always)]
    pub fn apply(
        &self,
        charges: &[NamedCharge<'_>],
        action: &CounterAction,
        clock: &(impl Clock + ?Sized),
    ) -> Result<Reply, StoreError> {
        match charges.len() {
            1 => self.apply_to::<1>(charges, action, clock),
            2 => self.apply_to::<2>(charges, action, clock),
            ..=MAX_LIMITS => self.apply_to::<MAX_LIMITS>(charges, action, clock),
            _ => self.apply_to_many(charges, action, clock),
        }
    }

    #[cold]
    fn apply_to_many(
        &self,
        charges: &[NamedCharge<'_>],
        action: &CounterAction,
        clock: &(impl Clock + ?Sized),
    ) -> Result<Reply, StoreError> {
        self.apply_to::<MAX_CELLS>(charges, action, clock)
    }

    #[inline(always)]
    fn apply_to<const MOST: usize>(
        &self,
        charges: &[NamedCharge<'_>],
        action: &CounterAction,
        clock: &(impl Clock + ?Sized),
    ) -> Result<Reply, StoreError> {
        // Reading the time before locking is safe for an existing counter, because a counter's own
        // time never goes backwards.
        let now = clock.now();
        let mut locked = Locked::<MOST>::new(charges.len());
        for (place, charge) in charges.iter().enumerate() {
            locked.set_key(place, self.keys.of(charge));
        }
        locked.lock(&self.shards);

        if locked.has_newcomers() || !matches!(action, CounterAction::Check { .. }) {
            return Self::apply_and_tidy(locked, charges, action, clock);
        }
        Ok(action.apply(charges, &mut locked, now))
    }

    /// The slow path of `apply_to`, for when entries may be added or removed: it makes room first,
    /// and inserts new counters afterwards.
    #[cold]
    fn apply_and_tidy<const MOST: usize>(
        mut locked: Locked<'_, MOST>,
        charges: &[NamedCharge<'_>],
        action: &CounterAction,
        clock: &(impl Clock + ?Sized),
    ) -> Result<Reply, StoreError> {
        // Read the time again, since a subject's previous counter may have been swept while this
        // call waited for its lock.
        let now = clock.now();

        // Room is made before anything is charged, and only for what will pass.
        let mut evicted = 0;
        if locked.is_crowded() && Self::will_charge(&mut locked, charges, action, now) {
            evicted = locked.make_room(charges, now).ok_or_else(full)?;
        }

        let mut reply = action.apply(charges, &mut locked, now);
        locked.insert_newcomers(charges);
        if let Reply::Decided(decision) = &mut reply {
            decision.set_evicted(evicted);
        }
        // An action that returns units may have made a counter evictable, so forget failed searches.
        if !matches!(
            action,
            CounterAction::Check { .. } | CounterAction::Peek { .. }
        ) {
            locked.forget_searches();
        }
        Ok(reply)
    }

    fn will_charge<const MOST: usize>(
        locked: &mut Locked<'_, MOST>,
        charges: &[NamedCharge<'_>],
        action: &CounterAction,
        now: Timestamp,
    ) -> bool {
        match *action {
            CounterAction::Check { valid } => {
                let peek = CounterAction::Peek { valid, as_of: now };
                matches!(peek.apply(charges, locked, now), Reply::Decided(it) if it.is_allowed())
            }
            CounterAction::Settle { .. } => true,
            _ => false,
        }
    }

    /// Removes expired counters. Scans a sixteenth of each shard, and continues while it finds
    /// many. The shards take turns, one step each, so that a check waits for one step at most.
    pub fn sweep(&self, clock: &(impl Clock + ?Sized)) {
        let mut unfinished = Vec::new();
        for Padded(shard) in &self.shards {
            unfinished.push((shard, shard.lock().len() / 16));
        }
        while !unfinished.is_empty() {
            unfinished.retain_mut(|(shard, due)| {
                let expired = shard.lock().sweep(SWEEP_STEP, clock.now());
                *due = due.saturating_sub(SWEEP_STEP);
                *due > 0 || expired >= SWEEP_STEP / 8
            });
        }
    }
}

impl fmt::Debug for CounterTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CounterTable").finish_non_exhaustive()
    }
}

fn full() -> StoreError {
    StoreError::new(
        StoreErrorKind::Overloaded,
        "there is no room in memory for more counters of this rule: see the memory store's `max_counters`",
    )
}
