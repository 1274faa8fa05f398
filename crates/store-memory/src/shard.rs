//! One lock's share of the counters: a dense array, which is quick to sweep and can shrink, under a table of indexes.

use std::hint::black_box;

use catraca::Timestamp;
use catraca_core::__private::Counter;
use hashbrown::HashTable;

use crate::key::{CounterKey, Keys};
use crate::room::Room;

#[derive(Debug, Default)]
pub(crate) struct Shard {
    /// Two bytes for each entry, so that the indexes of a million keys stay in the cache.
    index: HashTable<u16>,
    entries: Vec<Entry>,
    sweep_cursor: usize,
    pub room: Room,
}

#[derive(Debug)]
#[repr(align(64))]
struct Entry {
    key: CounterKey,
    counter: Option<Counter>,
}

const _: () = assert!(size_of::<Entry>() == 64);

impl Entry {
    fn is_expired(&self, now: Timestamp) -> bool {
        self.counter
            .as_ref()
            .is_none_or(|counter| counter.expires_at() <= now)
    }
}

impl Shard {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub fn get(&mut self, hash: u64, key: &CounterKey) -> Option<&mut Option<Counter>> {
        // A search reads a tag, then an index, then an entry. This fetches the index's line while the tag's is on its way.
        black_box(
            self.index
                .get_bucket(hash as usize & (self.index.num_buckets() - 1))
                .copied(),
        );
        let place = *self
            .index
            .find(hash, |place| self.entries[*place as usize].key == *key)?;
        Some(&mut self.entries[place as usize].counter)
    }

    pub fn insert(&mut self, keys: &Keys, key: CounterKey, counter: Option<Counter>, cap: usize) {
        let place = self.entries.len();
        if place == self.entries.capacity() {
            // Doubling would leave up to half of the largest allocation unused.
            self.entries
                .reserve_exact((place / 4).max(4).min(cap.saturating_sub(place)));
        }
        self.room.add(key.rule);
        self.entries.push(Entry { key, counter });
        self.index
            .insert_unique(keys.hash(&key), place as u16, |place| {
                keys.hash(&self.entries[*place as usize].key)
            });
    }

    /// Puts the last entry in the gap.
    fn remove(&mut self, keys: &Keys, place: usize) {
        let removed = self.entries.swap_remove(place);
        if let Ok(slot) = self
            .index
            .find_entry(keys.hash(&removed.key), |other| *other as usize == place)
        {
            slot.remove();
        }
        let last = self.entries.len();
        if let Some(moved) = self.entries.get(place)
            && let Some(slot) = self
                .index
                .find_mut(keys.hash(&moved.key), |other| *other as usize == last)
        {
            *slot = place as u16;
        }
        self.room.remove(removed.key.rule);
    }

    /// Makes room for `rule` to have one of `wanted` new counters. It drops the expired ones and then the least spent,
    /// and some more so that the search is rare, but none in `spared`. Returns how many live counters it dropped.
    pub fn make_room(
        &mut self,
        keys: &Keys,
        (rule, wanted): (u64, usize),
        spared: &[CounterKey],
        cap: usize,
        now: Timestamp,
    ) -> u32 {
        let needed = self.room.missing(rule, wanted, cap);
        if needed == 0 || !self.room.is_worth_searching(rule, now) {
            return 0;
        }
        let mut dropped = Vec::new();
        let mut live = Vec::new();
        for (place, entry) in self.entries.iter().enumerate() {
            if spared.contains(&entry.key) {
                continue;
            }
            if entry.is_expired(now) {
                dropped.push(place);
            } else if self.room.may_evict(rule, entry.key.rule, cap)
                && let Some(counter) = &entry.counter
                && let Some(share) = counter.share_below_half(now)
            {
                live.push((share, place));
            }
        }
        if dropped.len() + live.len() < needed {
            self.room.note_search_in_vain(rule, now);
            live.clear();
        }

        let evicted = needed
            .max(self.len() / 64)
            .saturating_sub(dropped.len())
            .min(live.len());
        if evicted < live.len() {
            live.select_nth_unstable(evicted);
        }
        dropped.extend(live[..evicted].iter().map(|(_, place)| place));
        dropped.sort_unstable();
        for place in dropped.into_iter().rev() {
            self.remove(keys, place);
        }
        evicted as u32
    }

    /// Looks at the next `steps` entries, and returns how many had expired.
    pub fn sweep(&mut self, keys: &Keys, steps: usize, now: Timestamp) -> usize {
        let before = self.len();
        for _ in 0..steps.min(before) {
            // Downwards, so that an entry that fills a gap has been looked at already.
            self.sweep_cursor = self
                .sweep_cursor
                .min(self.len())
                .checked_sub(1)
                .unwrap_or(self.len() - 1);
            if self.entries[self.sweep_cursor].is_expired(now) {
                self.remove(keys, self.sweep_cursor);
            }
        }
        if self.len() < self.entries.capacity() / 4 || self.entries.is_empty() {
            self.entries.shrink_to_fit();
            self.index
                .shrink_to_fit(|place| keys.hash(&self.entries[*place as usize].key));
        }
        before - self.len()
    }
}
