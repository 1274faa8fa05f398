//! A log of hits with a running total: no span of one window admits more than the limit.
//!
//! The log is exact up to [`EXACT`] entries. Beyond that, hits in the same fixed slice of `ceil(window / 128)` merge
//! and expire with the latest of them, so a unit comes back at most one slice late and the log stays under 2 KB.
//! The slices are fixed because merging with the previous hit would chain, and never expire.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::counter::Level;
use crate::hits::{Hit, Hits};
use crate::rate::{MAX_LIMIT, MAX_PERIOD};
use crate::timestamp::micros;

const EXACT: usize = 128;
/// A window touches 129 slices, and one more hit is added before a merge.
const CAPACITY: usize = EXACT + 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(align(64))]
pub(crate) struct Log {
    pub window: u64,
    pub total: u64,
    hits: Hits,
}

impl Log {
    pub fn holding(units: u64, at: u64, window: u64) -> Self {
        let mut hits = Hits::default();
        if units > 0 {
            hits.push(Hit { at, cost: units }, 0);
        }
        Self { window, total: units, hits }
    }

    /// How many hits have left the window at `now`, and the cost of those that have not.
    #[inline(always)]
    fn split(&self, now: u64, window: u64) -> (usize, u64) {
        let (mut expired, mut used) = (0, self.total);
        while let Some(hit) = self.hits.get(expired).filter(|hit| hit.at + window <= now) {
            used -= hit.cost;
            expired += 1;
        }
        (expired, used)
    }

    #[inline(always)]
    pub fn used(&self, now: u64, window: u64) -> u64 {
        self.split(now, window).1
    }

    #[inline(always)]
    pub fn level(&self, limit: u64, window: u64, cost: u64, now: u64) -> Level {
        let full = self.hits.last().map_or(0, |hit| (hit.at + window).saturating_sub(now));
        self.level_from(self.split(now, window), full, (limit, window), cost, now)
    }

    #[inline(always)]
    fn level_from(
        &self,
        (expired, used): (usize, u64),
        full: u64,
        (limit, window): (u64, u64),
        cost: u64,
        now: u64,
    ) -> Level {
        Level::from_waits(
            limit,
            limit.saturating_sub(used),
            cost,
            full,
            #[inline(always)]
            |units| {
                let (mut index, mut freed) = (expired, 0);
                while let Some(hit) = self.hits.get(index) {
                    freed += hit.cost;
                    if used - freed + units <= limit {
                        return hit.at + window - now;
                    }
                    index += 1;
                }
                full
            },
        )
    }

    #[inline(always)]
    pub fn try_charge(&mut self, limit: u64, window: u64, cost: u64, now: u64) -> Option<Level> {
        let (expired, used) = self.split(now, window);
        if used + cost > limit {
            return None;
        }
        if expired > 0 {
            self.hits.drop_oldest(expired);
        }
        (self.window, self.total) = (window, used + cost);

        let (slice, crowded) = (self.window.div_ceil(EXACT as u64), self.hits.len() >= EXACT);
        let (hit, most) = (Hit { at: now, cost }, (limit + 1).min(CAPACITY as u64) as usize);
        match self.hits.last() {
            Some(last) if last.at == now || crowded && last.at / slice == now / slice => self.hits.edit(most, |hits| {
                hits.pop_back();
                hits.push_back(Hit { at: now, cost: last.cost + cost });
            }),
            _ if crowded => self.hits.edit(most, |hits| {
                hits.push_back(hit);
                merge(hits, slice);
            }),
            _ => self.hits.push(hit, most),
        }
        Some(self.level_from((0, self.total), window, (limit, window), cost, now))
    }

    /// Takes back a charge made `at`, unless it has left the window, where its entry may be gone.
    pub fn refund(&mut self, at: u64, cost: u64, now: u64) {
        if at + self.window <= now {
            return;
        }
        self.hits.edit(0, |hits| {
            let index = hits.partition_point(|hit| hit.at < at);
            if let Some(hit) = hits.get_mut(index) {
                let given = cost.min(hit.cost);
                hit.cost -= given;
                self.total -= given;
                if hit.cost == 0 {
                    hits.remove(index);
                }
            }
        });
    }

    pub fn clear(&mut self) {
        self.hits.drop_oldest(self.hits.len());
        self.total = 0;
    }

    pub fn is_valid(&self, latest_charge: u64) -> bool {
        (1..=micros(MAX_PERIOD)).contains(&self.window)
            && self.hits.len() < CAPACITY
            && self.hits.iter().map(|hit| hit.at).chain([latest_charge]).is_sorted()
            && self.total <= MAX_LIMIT
            && self.total == self.hits.iter().map(|hit| hit.cost).sum::<u64>()
    }
}

fn merge(queue: &mut VecDeque<Hit>, slice: u64) {
    let (hits, mut last) = (queue.make_contiguous(), 0);
    for next in 1..hits.len() {
        if hits[next].at / slice == hits[last].at / slice {
            hits[last] = Hit { at: hits[next].at, cost: hits[last].cost + hits[next].cost };
        } else {
            last += 1;
            hits[last] = hits[next];
        }
    }
    queue.truncate(last + 1);
}
