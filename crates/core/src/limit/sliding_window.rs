//! A log of hits with a running total: no span of one window admits more than the limit.
//!
//! The log is exact up to [`EXACT`] entries. Beyond that, hits in the same fixed slice of `ceil(window / 128)` merge
//! and expire with the latest of them, so a unit comes back at most one slice late and the log stays under 2 KB.
//! The slices are fixed because merging with the previous hit would chain, and never expire.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::limit::hits::{EXACT, Hit, Hits};
use crate::limit::level::Level;
use crate::limit::rate::{MAX_LIMIT, MAX_PERIOD};
use crate::timestamp::micros;

/// A window touches 129 slices, and one more hit is added before a merge.
const CAPACITY: usize = EXACT + 2;

type Unpacked = SmallVec<[Hit; CAPACITY]>;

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
        Self {
            window,
            total: units,
            hits,
        }
    }

    /// How many hits have left the window at `now`, and the cost of those that have not.
    fn split(&self, now: u64, window: u64) -> (usize, u64) {
        let expired = self.hits.iter().take_while(|hit| hit.at + window <= now);
        expired.fold((0, self.total), |(count, used), hit| {
            (count + 1, used - hit.cost)
        })
    }

    pub fn used(&self, now: u64, window: u64) -> u64 {
        self.split(now, window).1
    }

    pub fn level(&self, limit: u64, window: u64, cost: u64, now: u64) -> Level {
        let full = self
            .hits
            .ends()
            .map_or(0, |(_, last)| (last + window).saturating_sub(now));
        Level::from_waits(
            limit,
            limit.saturating_sub(self.used(now, window)),
            cost,
            full,
            |units| {
                let mut left = self.total;
                let makes_room = |hit: &Hit| {
                    left -= hit.cost;
                    left + units <= limit
                };
                self.hits
                    .iter()
                    .find(makes_room)
                    .map_or(full, |hit| hit.at + window - now)
            },
        )
    }

    #[inline(always)]
    pub fn try_charge(&mut self, limit: u64, window: u64, cost: u64, now: u64) -> Option<Level> {
        let any_expired = self
            .hits
            .ends()
            .is_some_and(|(first, _)| first + window <= now);
        let (expired, used) = if any_expired {
            self.split(now, window)
        } else {
            (0, self.total)
        };
        if used + cost > limit {
            return None;
        }
        if any_expired {
            self.hits.drop_oldest(expired);
        }
        (self.window, self.total) = (window, used + cost);

        let (hit, most) = (
            Hit { at: now, cost },
            (limit + 1).min(CAPACITY as u64) as usize,
        );
        match self.hits.ends() {
            Some((_, last)) if last == now || self.hits.len() >= EXACT => {
                self.merge(hit, last, most);
            }
            _ => self.hits.push(hit, most),
        }

        // While the same cost fits again, the first hit alone decides the waits.
        Some(
            match self.hits.ends().filter(|_| self.total + cost <= limit) {
                Some((first, _)) => Level {
                    remaining: limit - self.total,
                    retry: 0,
                    next_unit: first + window - now,
                    full: window,
                },
                None => self.level(limit, window, cost, now),
            },
        )
    }

    /// Adds a hit that shares its instant with the `last`, or that finds the log crowded.
    #[inline(never)]
    fn merge(&mut self, hit: Hit, last: u64, most: usize) {
        let slice = self.window.div_ceil(EXACT as u64);
        if last / slice == hit.at / slice {
            return self.hits.join_last(hit, most);
        }
        let mut hits: Unpacked = self.hits.iter().chain([hit]).collect();
        hits.dedup_by(|later, earlier| {
            let same_slice = later.at / slice == earlier.at / slice;
            if same_slice {
                *earlier = Hit {
                    at: later.at,
                    cost: earlier.cost + later.cost,
                };
            }
            same_slice
        });
        self.hits.replace(&hits, most);
    }

    /// Takes back a charge made `at`, unless it has left the window, where its entry may be gone.
    pub fn refund(&mut self, at: u64, cost: u64, now: u64) {
        let mut hits: Unpacked = self.hits.iter().collect();
        let index = hits.partition_point(|hit| hit.at < at);
        if let Some(hit) = hits.get_mut(index).filter(|_| at + self.window > now) {
            let given = cost.min(hit.cost);
            hit.cost -= given;
            self.total -= given;
            if hit.cost == 0 {
                hits.remove(index);
            }
            self.hits.replace(&hits, 0);
        }
    }

    pub fn move_back(&mut self, shift: u64) {
        let earlier = |hit: Hit| Hit {
            at: hit.at.saturating_sub(shift),
            cost: hit.cost,
        };
        let hits: Unpacked = self.hits.iter().map(earlier).collect();
        self.hits.replace(&hits, 0);
    }

    pub fn clear(&mut self) {
        self.hits.clear();
        self.total = 0;
    }

    pub fn is_valid(&self, latest_charge: u64) -> bool {
        (1..=micros(MAX_PERIOD)).contains(&self.window)
            && self.hits.len() < CAPACITY
            && self
                .hits
                .iter()
                .map(|hit| hit.at)
                .chain([latest_charge])
                .is_sorted()
            && self.total <= MAX_LIMIT
            && self.total == self.hits.iter().map(|hit| hit.cost).sum::<u64>()
    }
}
