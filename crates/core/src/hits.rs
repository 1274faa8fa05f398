//! A sliding window's hits, oldest first.
//!
//! It is a queue laid out for the cache. With many keys, touching a log's buffer is a miss that costs more than the
//! rest of a check, so the oldest hit is copied here, and the latest ones wait here and go to the buffer together.

use std::collections::VecDeque;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const FRESH: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hit {
    #[serde(with = "crate::codec::u56")]
    pub at: u64,
    #[serde(with = "crate::codec::u56")]
    pub cost: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Hits {
    settled: VecDeque<Hit>,
    /// The first of `settled`, if it has any.
    oldest: Hit,
    /// The hits after those, each of cost 1, as their times after `base`.
    fresh: [u32; FRESH],
    fresh_count: u8,
    base: u64,
}

impl Hits {
    #[inline]
    pub fn len(&self) -> usize {
        self.settled.len() + usize::from(self.fresh_count)
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Hit> {
        match index.checked_sub(self.settled.len()) {
            None if index == 0 => Some(self.oldest),
            None => self.settled.get(index).copied(),
            Some(index) => {
                self.fresh.get(index).filter(|_| index < self.fresh_count.into()).map(|after| self.fresh_hit(*after))
            }
        }
    }

    #[inline(always)]
    fn fresh_hit(&self, after: u32) -> Hit {
        Hit { at: self.base + u64::from(after), cost: 1 }
    }

    #[inline(always)]
    pub fn last(&self) -> Option<Hit> {
        self.get(self.len().checked_sub(1)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Hit> {
        (0..self.len()).map(|index| self.get(index).unwrap_or_default())
    }

    /// `most` is the length that the log can reach, for when the buffer has to grow.
    #[inline(always)]
    pub fn push(&mut self, hit: Hit, most: usize) {
        if hit.cost != 1 {
            return self.edit(most, |hits| hits.push_back(hit));
        }
        if usize::from(self.fresh_count) == FRESH
            || self.fresh_count > 0 && hit.at.wrapping_sub(self.base) > u32::MAX.into()
        {
            self.edit(most, |_| {});
        }
        if self.fresh_count == 0 {
            self.base = hit.at;
        }
        self.fresh[usize::from(self.fresh_count)] = (hit.at - self.base) as u32;
        self.fresh_count += 1;
    }

    pub fn drop_oldest(&mut self, count: usize) {
        let settled = count.min(self.settled.len());
        self.settled.drain(..settled);
        self.oldest = self.settled.front().copied().unwrap_or_default();
        if count > settled {
            self.fresh.copy_within(count - settled.., 0);
            self.fresh_count -= (count - settled) as u8;
        }
    }

    /// Changes the hits as one plain queue, which has room for one more.
    #[inline(never)]
    pub fn edit(&mut self, most: usize, change: impl FnOnce(&mut VecDeque<Hit>)) {
        // Two steps, so that a subject seen a few times costs little and a busy one soon stops allocating.
        let needed = self.len() + 1;
        if needed > self.settled.capacity() {
            self.settled.reserve_exact(if needed <= 4 { 4 } else { needed.max(most) } - self.settled.len());
        }
        for index in 0..usize::from(std::mem::take(&mut self.fresh_count)) {
            self.settled.push_back(self.fresh_hit(self.fresh[index]));
        }
        change(&mut self.settled);
        self.oldest = self.settled.front().copied().unwrap_or_default();
    }
}

impl PartialEq for Hits {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Hits {}

impl Serialize for Hits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Hits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let settled = VecDeque::<Hit>::deserialize(deserializer)?;
        Ok(Self { oldest: settled.front().copied().unwrap_or_default(), settled, ..Self::default() })
    }
}
