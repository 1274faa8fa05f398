//! A count that resets at each window boundary. Windows are aligned to the Unix epoch or to a calendar.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::limit::level::Level;
use crate::limit::rate::MAX_LIMIT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FixedWindow {
    pub used: u64,
    pub end: u64,
}

impl FixedWindow {
    /// The window as seen in `period`, the period that contains the store's current time. `at` is the
    /// time of the last charge.
    #[inline]
    pub fn within(self, at: u64, period: Range<u64>) -> Self {
        if at >= period.end {
            // The clock stepped back into an earlier period, which must not open again.
            return self;
        }
        Self {
            used: if at < period.start { 0 } else { self.used },
            end: period.end,
        }
    }

    #[inline]
    pub fn admits(self, limit: u64, cost: u64) -> bool {
        self.used + cost <= limit
    }

    #[inline]
    pub fn charge(&mut self, cost: u64) {
        self.used += cost;
    }

    pub fn refund(&mut self, cost: u64) {
        self.used = self.used.saturating_sub(cost);
    }

    #[inline]
    pub fn level(self, limit: u64, cost: u64, now: u64) -> Level {
        let full = if self.used == 0 { 0 } else { self.end - now };
        Level::from_waits(limit, self.used, cost, full, |_| full)
    }

    pub fn is_valid(self, latest_charge: u64) -> bool {
        self.used <= MAX_LIMIT && latest_charge < self.end && self.end < 1 << 53
    }
}
