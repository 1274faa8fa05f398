//! The sharded table of decoded counters.

use catraca::{LimitStatus, StoreError, StoreErrorKind, Timestamp, Verdict};
use catraca_core::__private::{
    Counter, CounterAction, CounterCharge, NamedCharge, Reply, check_one,
};

use smallvec::SmallVec;

use crate::clock::StoreClock;
use crate::key::{CounterKey, Keys};
use crate::lock::Lock;
use crate::shard::Shard;

const SWEEP_STEP: usize = 256;

type Few<T> = SmallVec<[T; catraca::__private::MAX_LIMITS]>;

#[derive(Debug)]
pub(crate) struct Counters {
    keys: Keys,
    shards: Box<[Lock<Shard>]>,
    shard_cap: usize,
}

impl Counters {
    pub fn new(max_counters: usize) -> Self {
        // Enough counters in each shard that they fill evenly, and few enough that growing one is a short pause.
        let shards = 1
            << (max_counters / 16_384)
                .clamp(1, 4096)
                .max((max_counters / 4096).min(64))
                .ilog2();
        let shard_cap = (max_counters / shards).min(u16::MAX.into());
        Self {
            keys: Keys::new(),
            shards: (0..shards).map(|_| Lock::default()).collect(),
            shard_cap,
        }
    }

    /// From the middle of the hash, since the shard's table uses both ends.
    #[inline(always)]
    fn shard_of(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.shards.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    /// The common case: one limit, and a counter that exists or has room. `None` means that nothing was done.
    #[inline(always)]
    pub fn check_one(
        &self,
        ask: &NamedCharge<'_>,
        clock: &StoreClock,
        status: &mut LimitStatus,
    ) -> Option<Timestamp> {
        // The time is read before the lock, which is safe for a counter that exists: its own time never runs back.
        let (now, key) = (clock.now(), self.keys.of(ask));
        let hash = self.keys.hash(&key);
        let mut shard = self.shards[self.shard_of(hash)].lock();
        match shard.get(hash, &key) {
            Some(Some(counter)) if counter.is_from_the_future(now) => return None,
            Some(counter) => check_one(&ask.charge, counter, now, status),
            None => return self.check_new(&mut shard, ask, clock, status),
        }
        Some(now)
    }

    /// Reads the clock again, since the subject's last counter may have been swept meanwhile.
    #[inline(never)]
    fn check_new(
        &self,
        shard: &mut Shard,
        ask: &NamedCharge<'_>,
        clock: &StoreClock,
        status: &mut LimitStatus,
    ) -> Option<Timestamp> {
        let now = self.has_room(shard, ask.rule.id, 1).then(|| clock.now())?;
        let mut counter = None;
        check_one(&ask.charge, &mut counter, now, status);
        if counter.is_some() {
            shard.insert(&self.keys, self.keys.of(ask), counter, self.shard_cap);
        }
        Some(now)
    }

    fn has_room(&self, shard: &Shard, rule: u64, wanted: usize) -> bool {
        shard.room.missing(rule, wanted, self.shard_cap) == 0
    }

    pub fn apply(
        &self,
        asks: &[NamedCharge<'_>],
        action: &CounterAction,
        clock: &StoreClock,
    ) -> Result<Reply, StoreError> {
        let keys: Few<CounterKey> = asks.iter().map(|ask| self.keys.of(ask)).collect();
        let hashes: Few<u64> = keys.iter().map(|key| self.keys.hash(key)).collect();
        let demands: Few<CounterCharge> = asks.iter().map(|ask| ask.charge).collect();

        // Locks are taken in one order, so that two checks cannot deadlock.
        let mut order: Few<usize> = hashes.iter().map(|hash| self.shard_of(*hash)).collect();
        order.sort_unstable();
        order.dedup();
        let mut shards: Few<_> = order
            .iter()
            .map(|shard| self.shards[*shard].lock())
            .collect();
        let homes: Few<usize> = hashes
            .iter()
            .map(|hash| order.partition_point(|it| *it < self.shard_of(*hash)))
            .collect();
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
        let crowded = absent
            .iter()
            .any(|index| !self.has_room(&shards[homes[*index]], keys[*index].rule, absent.len()));
        if let (&CounterAction::Check { valid }, true) = (action, crowded)
            && let (Reply::Decided(peeked), _) =
                (CounterAction::Peek { valid, as_of: now }).apply(&demands, &mut counters, now)
            && peeked.verdict() == Verdict::Allowed
        {
            for (home, shard) in shards.iter_mut().enumerate() {
                let needs_room = |index: &&usize| {
                    homes[**index] == home && !demands[**index].shadow && demands[**index].cost > 0
                };
                let wanted = absent.iter().filter(needs_room).count();
                for index in absent.iter().filter(needs_room) {
                    let rule = keys[*index].rule;
                    evicted +=
                        shard.make_room(&self.keys, (rule, wanted), &keys, self.shard_cap, now);
                    full |= !self.has_room(shard, rule, wanted);
                }
            }
        }

        let reply = (!full).then(|| action.apply(&demands, &mut counters, now).0);
        // Enforced limits first: a shadow counter gets only the room that is left.
        let (enforced, shadow) = (
            |index: &usize| !demands[*index].shadow,
            |index: &usize| demands[*index].shadow,
        );
        for index in (0..asks.len())
            .filter(enforced)
            .chain((0..asks.len()).filter(shadow))
        {
            let (shard, counter) = (&mut shards[homes[index]], counters[index].take());
            if !absent.contains(&index) {
                shard
                    .get(hashes[index], &keys[index])
                    .into_iter()
                    .zip([counter])
                    .for_each(|(slot, it)| *slot = it);
            } else if counter.is_some()
                && (enforced(&index) || self.has_room(shard, keys[index].rule, 1))
            {
                shard.insert(&self.keys, keys[index], counter, self.shard_cap);
            }
        }

        match reply {
            None => Err(StoreError::new(
                StoreErrorKind::Overloaded,
                "the memory store has no room for more counters of this rule: see `max_counters`",
            )),
            Some(Reply::Decided(mut decision)) => {
                decision.set_evicted(evicted);
                Ok(Reply::Decided(decision))
            }
            Some(reply) => {
                shards
                    .iter_mut()
                    .for_each(|shard| shard.room.forget_searches());
                Ok(reply)
            }
        }
    }

    /// Looks at a sixteenth of each shard, and goes on for as long as that pays. It takes a step in each shard in
    /// turn, so that a check waits for one step at most.
    pub fn sweep(&self, clock: &StoreClock) {
        let mut unfinished: Vec<_> = self
            .shards
            .iter()
            .map(|shard| (shard, shard.lock().len() / 16))
            .collect();
        while !unfinished.is_empty() {
            unfinished.retain_mut(|(shard, due)| {
                let expired = shard.lock().sweep(&self.keys, SWEEP_STEP, clock.now());
                *due = due.saturating_sub(SWEEP_STEP);
                *due > 0 || expired >= SWEEP_STEP / 8
            });
        }
    }
}
