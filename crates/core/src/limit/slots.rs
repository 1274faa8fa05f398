//! A concurrency limit. Each holder leases a slot, so the slots of a process that has died are freed
//! automatically.
//!
//! A holder has one slot at most, which makes taking and releasing safe to repeat.

use serde::{Deserialize, Serialize};

use crate::limit::level::Level;
use crate::limit::rate::{HOLDERS, MAX_SLOTS};

/// Nobody knows when a slot will be released, so a caller is told to try again in a second.
const WAIT: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slots {
    /// Sorted by end time, earliest first, so that Redis can find the live leases without checking each one.
    leases: Vec<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Lease {
    #[serde(with = "crate::codec::u56")]
    holder: u64,
    #[serde(with = "crate::codec::u56")]
    until: u64,
}

impl Slots {
    pub fn used(&self, now: u64) -> u64 {
        self.leases.iter().filter(|it| it.until > now).count() as u64
    }

    pub fn is_held_by(&self, holder: u64, now: u64) -> bool {
        self.leases
            .iter()
            .any(|it| it.holder == holder && it.until > now)
    }

    pub fn admits(&self, limit: u64, holder: u64, now: u64) -> bool {
        self.used(now) < limit || self.is_held_by(holder, now)
    }

    /// Takes a slot, or renews the one that `holder` has.
    pub fn charge(&mut self, holder: u64, lease: u64, now: u64) {
        self.leases
            .retain(|it| it.holder != holder && it.until > now);
        let until = now + lease;
        let ends_before = self.leases.iter().rposition(|it| it.until <= until);
        let place = ends_before.map_or(0, |place| place + 1);
        self.leases.insert(place, Lease { holder, until });
    }

    pub fn refund(&mut self, holder: u64) {
        self.leases.retain(|it| it.holder != holder);
    }

    pub fn level(&self, limit: u64, cost: u64, now: u64) -> Level {
        let used = self.used(now);
        let full = if used == 0 { 0 } else { WAIT };
        Level::from_waits(limit, used, cost, full, |_| WAIT)
    }

    /// When the last lease ends, if there is any.
    pub fn end(&self) -> u64 {
        self.leases.iter().map(|it| it.until).max().unwrap_or(0)
    }

    pub fn move_back(&mut self, shift: u64) {
        for lease in &mut self.leases {
            lease.until = lease.until.saturating_sub(shift);
        }
    }

    pub fn clear(&mut self) {
        self.leases.clear();
    }

    pub fn is_valid(&self) -> bool {
        let is_valid = |it: &Lease| it.holder < HOLDERS && it.until < 1 << 53;
        self.leases.len() as u64 <= MAX_SLOTS && self.leases.iter().all(is_valid)
    }
}
