//! A count that starts again at each boundary of the epoch or of a calendar.

use serde::{Deserialize, Serialize};

use crate::limit::level::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FixedWindow {
    pub used: u64,
    pub end: u64,
}

impl FixedWindow {
    /// What a count last charged `at` is worth in the window `start..end` of the store's clock.
    #[inline(always)]
    pub fn within(self, at: u64, (start, end): (u64, u64)) -> Self {
        if at < start {
            Self { used: 0, end }
        } else if at < end {
            Self {
                used: self.used,
                end,
            }
        } else {
            // The clock stepped back into an earlier window, which must not open again.
            self
        }
    }

    #[inline(always)]
    pub fn level(self, limit: u64, cost: u64, now: u64) -> Level {
        let remaining = limit.saturating_sub(self.used);
        let full = if self.used == 0 { 0 } else { self.end - now };
        Level::from_waits(limit, remaining, cost, full, |_| full)
    }
}

/// The window of this length, aligned to the epoch, that holds `now`.
#[inline]
pub(crate) fn aligned(now: u64, window: u64) -> (u64, u64) {
    let start = now - now % window;
    (start, start + window)
}
