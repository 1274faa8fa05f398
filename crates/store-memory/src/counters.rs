//! The sharded table of decoded counters.

use catraca::{Decision, StoreError, StoreErrorKind, Verdict};
use catraca_core::__private::{Ask, Counter, CounterAction, Demand, Reply, Span, check_one};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::clock::StoreClock;
use crate::key::{CounterKey, Keys};
use crate::shard::Shard;

const SWEEP_STEP: usize = 256;

type Few<T> = SmallVec<[T; catraca::__private::MAX_LIMITS]>;

#[derive(Debug)]
pub(crate) struct Counters {
    keys: Keys,
    shards: Box<[Padded]>,
    shard_cap: usize,
}

/// Keeps two threads' locks off one cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded(Mutex<Shard>);

impl Counters {
    pub fn new(max_counters: usize) -> Self {
        // Enough counters in each shard that they fill evenly, and few enough that growing one is a short pause.
        let shards = 1 << (max_counters / 16_384).clamp(1, 4096).max((max_counters / 4096).min(64)).ilog2();
        let shard_cap = (max_counters / shards).min(u32::MAX as usize);
        Self { keys: Keys::new(), shards: (0..shards).map(|_| Padded::default()).collect(), shard_cap }
    }

    /// From the middle of the hash, since the shard's table uses both ends.
    #[inline(always)]
    fn shard_of(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.shards.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().len()).sum()
    }

    /// The common case: one limit, and a counter that exists or has room. `false` means that nothing was done.
    #[inline(always)]
    pub fn check_one(&self, ask: &Ask<'_>, valid: Span, clock: &StoreClock, decision: &mut Decision) -> bool {
        let key = self.keys.of(ask);
        let hash = self.keys.hash(&key);
        let mut shard = self.shards[self.shard_of(hash)].0.lock();
        let has_room = shard.len() < self.shard_cap;
        let (mut new, counter) = (None, shard.get(hash, &key));
        let now = clock.now();
        if !valid.contains(now) || counter.is_none() && !has_room {
            return false;
        }
        check_one(&ask.demand, counter.unwrap_or(&mut new), now, decision);
        if new.is_some() {
            shard.insert(&self.keys, key, new, self.shard_cap);
        }
        true
    }

    pub fn apply(&self, asks: &[Ask<'_>], action: &CounterAction, clock: &StoreClock) -> Result<Reply, StoreError> {
        let keys: Few<CounterKey> = asks.iter().map(|ask| self.keys.of(ask)).collect();
        let hashes: Few<u64> = keys.iter().map(|key| self.keys.hash(key)).collect();
        let demands: Few<Demand> = asks.iter().map(|ask| ask.demand).collect();

        // Locks are taken in one order, so that two checks cannot deadlock.
        let mut order: Few<usize> = hashes.iter().map(|hash| self.shard_of(*hash)).collect();
        order.sort_unstable();
        order.dedup();
        let mut shards: Few<_> = order.iter().map(|shard| self.shards[*shard].0.lock()).collect();
        let homes: Few<usize> =
            hashes.iter().map(|hash| order.partition_point(|it| *it < self.shard_of(*hash))).collect();
        let now = clock.now();

        let mut counters = Few::<Option<Counter>>::new();
        let mut absent = Few::<usize>::new();
        for index in 0..asks.len() {
            let slot = shards[homes[index]].get(hashes[index], &keys[index]);
            absent.extend(slot.is_none().then_some(index));
            counters.push(slot.and_then(Option::take));
        }

        // Room is made before anything is charged, and only for a check that will pass.
        let (mut evicted, mut full) = (0, false);
        let crowded = absent.iter().any(|index| shards[homes[*index]].len() + absent.len() > self.shard_cap);
        if let (&CounterAction::Check { valid }, true) = (action, crowded)
            && let (Reply::Decided(peeked), _) =
                (CounterAction::Peek { valid, as_of: now }).apply(&demands, &mut counters, now)
            && peeked.verdict() == Verdict::Allowed
        {
            for (home, shard) in shards.iter_mut().enumerate() {
                let needs_room =
                    |index: &&usize| homes[**index] == home && !demands[**index].shadow && demands[**index].cost > 0;
                let wanted = absent.iter().filter(needs_room).count();
                let missing = (shard.len() + wanted).saturating_sub(self.shard_cap);
                if missing > 0 {
                    evicted += shard.make_room(&self.keys, missing, &keys, now);
                    full |= shard.len() + wanted > self.shard_cap;
                }
            }
        }

        let reply = (!full).then(|| action.apply(&demands, &mut counters, now).0);
        // Enforced limits first: a shadow counter gets only the room that is left.
        let (enforced, shadow) = (|index: &usize| !demands[*index].shadow, |index: &usize| demands[*index].shadow);
        for index in (0..asks.len()).filter(enforced).chain((0..asks.len()).filter(shadow)) {
            let (shard, counter) = (&mut shards[homes[index]], counters[index].take());
            if !absent.contains(&index) {
                shard.get(hashes[index], &keys[index]).into_iter().zip([counter]).for_each(|(slot, it)| *slot = it);
            } else if counter.is_some() && shard.len() < self.shard_cap {
                shard.insert(&self.keys, keys[index], counter, self.shard_cap);
            }
        }

        match reply {
            None => Err(StoreError::new(StoreErrorKind::Overloaded, "the memory store is full: see `max_counters`")),
            Some(Reply::Decided(mut decision)) => {
                decision.set_evicted(evicted);
                Ok(Reply::Decided(decision))
            }
            Some(reply) => {
                shards.iter_mut().for_each(|shard| shard.forget_search());
                Ok(reply)
            }
        }
    }

    /// Looks at a sixteenth of each shard, and goes on for as long as that pays. Each step holds one lock briefly.
    pub fn sweep(&self, clock: &StoreClock) {
        for Padded(shard) in &self.shards {
            let mut due = shard.lock().len() / 16;
            loop {
                let expired = shard.lock().sweep(&self.keys, SWEEP_STEP, clock.now());
                due = due.saturating_sub(SWEEP_STEP);
                if due == 0 && expired < SWEEP_STEP / 8 {
                    break;
                }
            }
        }
    }
}
