//! The counters of one operation, with their shards locked, as core's functions take them.

use std::ops::{Index, IndexMut};

use arrayvec::ArrayVec;
use catraca::__private::MAX_LIMITS;
use catraca::Timestamp;
use catraca_core::__private::{Counter, NamedCharge};

use crate::key::CounterKey;
use crate::lock::{Guard, Lock};
use crate::shard::Shard;

pub(crate) struct Locked<'a> {
    /// One for each charge.
    slots: ArrayVec<Slot, MAX_LIMITS>,
    shards: ArrayVec<Guard<'a, Shard>, MAX_LIMITS>,
    /// Empty, or one for each slot. The counter of a slot that has no entry lives here until it is inserted.
    newcomers: ArrayVec<Option<Counter>, MAX_LIMITS>,
}

#[derive(Clone, Copy)]
struct Slot {
    key: CounterKey,
    /// Its shard's place in [`Locked::shards`].
    shard: usize,
    /// Its place in that shard.
    entry: Option<usize>,
}

impl<'a> Locked<'a> {
    #[inline]
    pub fn new() -> Self {
        Self {
            slots: ArrayVec::new(),
            shards: ArrayVec::new(),
            newcomers: ArrayVec::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, key: CounterKey) {
        self.slots.push(Slot {
            key,
            shard: 0,
            entry: None,
        });
    }

    /// Locks the shard of each key, and finds its entry there.
    #[inline]
    pub fn lock(&mut self, shards: &'a [Lock<Shard>]) {
        // From the middle of the hash, since a shard's table uses both ends.
        let number_of = |slot: &Slot| (slot.key.hash >> 32) as usize & (shards.len() - 1);

        let mut place = 0;
        while place < self.slots.len() {
            let number = number_of(&self.slots[place]);
            let earlier = self.slots[..place]
                .iter()
                .find(|it| number_of(it) == number);
            let shard = match earlier {
                Some(earlier) => earlier.shard,
                None => {
                    let Some(guard) = shards[number].try_lock() else {
                        // Nobody waits while holding a lock, so two checks cannot deadlock.
                        self.shards.clear();
                        shards[number].wait();
                        place = 0;
                        continue;
                    };
                    self.shards.push(guard);
                    self.shards.len() - 1
                }
            };
            let slot = &mut self.slots[place];
            slot.shard = shard;
            slot.entry = self.shards[shard].find(&slot.key);
            place += 1;
        }

        if self.slots.iter().any(|slot| slot.entry.is_none()) {
            self.newcomers.extend(self.slots.iter().map(|_| None));
        }
    }

    #[inline]
    pub fn has_newcomers(&self) -> bool {
        !self.newcomers.is_empty()
    }

    /// Whether some new counter may find no room.
    pub fn is_crowded(&self) -> bool {
        let mut new = self.slots.iter().filter(|slot| slot.entry.is_none());
        let wanted = new.clone().count();
        new.any(|slot| !self.shards[slot.shard].has_room(slot.key.rule, wanted))
    }

    /// Makes room for the new counters of enforced limits. Returns how many live ones it dropped, or `None` if that was
    /// not enough.
    pub fn make_room(&mut self, charges: &[NamedCharge<'_>], now: Timestamp) -> Option<u32> {
        let spared: ArrayVec<_, MAX_LIMITS> = self.slots.iter().map(|slot| slot.key).collect();
        let mut needy = ArrayVec::<Slot, MAX_LIMITS>::new();
        for (slot, NamedCharge { charge, .. }) in self.slots.iter().zip(charges) {
            if slot.entry.is_none() && !charge.shadow && charge.cost > 0 {
                needy.push(*slot);
            }
        }

        let mut evicted = 0;
        for slot in &needy {
            let wanted = needy.iter().filter(|it| it.shard == slot.shard).count();
            let shard = &mut self.shards[slot.shard];
            evicted += shard.make_room(slot.key.rule, wanted, &spared, now);
            if !shard.has_room(slot.key.rule, wanted) {
                return None;
            }
        }

        // Entries have moved into the gaps.
        for slot in &mut self.slots {
            slot.entry = self.shards[slot.shard].find(&slot.key);
        }
        Some(evicted)
    }

    /// Those of enforced limits go first, since a shadow limit gets only the room that is left.
    pub fn insert_newcomers(&mut self, charges: &[NamedCharge<'_>]) {
        for shadow in [false, true] {
            for (place, newcomer) in self.newcomers.iter_mut().enumerate() {
                let Slot { key, shard, .. } = self.slots[place];
                let shard = &mut self.shards[shard];
                if charges[place].charge.shadow == shadow
                    && let Some(counter) = newcomer.take()
                    && (!shadow || shard.has_room(key.rule, 1))
                {
                    shard.insert(key, counter);
                }
            }
        }
    }

    pub fn forget_searches(&mut self) {
        for shard in &mut self.shards {
            shard.room.forget_searches();
        }
    }
}

impl Index<usize> for Locked<'_> {
    type Output = Option<Counter>;

    #[inline]
    fn index(&self, place: usize) -> &Option<Counter> {
        let slot = &self.slots[place];
        match slot.entry {
            Some(entry) => self.shards[slot.shard].counter(entry),
            None => &self.newcomers[place],
        }
    }
}

impl IndexMut<usize> for Locked<'_> {
    #[inline]
    fn index_mut(&mut self, place: usize) -> &mut Option<Counter> {
        let slot = &self.slots[place];
        match slot.entry {
            Some(entry) => self.shards[slot.shard].counter_mut(entry),
            None => &mut self.newcomers[place],
        }
    }
}
