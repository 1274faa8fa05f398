//! How much of a limit is left, and when more comes back.

use std::fmt;

use crate::limit::gcra::Gcra;

/// What is left of a limit, and the microseconds until a cost fits, until one more unit is back and until all are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Level {
    pub remaining: u64,
    pub retry: u64,
    pub next_unit: u64,
    pub full: u64,
}

impl Level {
    /// `wait` gives the time until some units fit. It is asked only about more than remain and at most `limit`.
    #[inline(always)]
    pub(crate) fn from_waits(
        limit: u64,
        remaining: u64,
        cost: u64,
        full: u64,
        wait: impl Fn(u64) -> u64,
    ) -> Self {
        let retry = if cost > remaining && cost <= limit {
            wait(cost)
        } else {
            0
        };
        let next_unit = if remaining < limit {
            wait(remaining + 1)
        } else {
            0
        };
        Self {
            remaining,
            retry,
            next_unit,
            full,
        }
    }

    #[inline(always)]
    pub fn map_waits(self, map: impl Fn(u64) -> u64) -> Self {
        let map = |wait| if wait == 0 { 0 } else { map(wait) };
        Self {
            remaining: self.remaining,
            retry: map(self.retry),
            next_unit: map(self.next_unit),
            full: map(self.full),
        }
    }
}

/// A level, or what it follows from. GCRA's divisions are a tenth of a check in memory, and many callers ask only
/// whether they may go ahead.
#[derive(Clone, Copy)]
pub(crate) enum LazyLevel {
    Known(Level),
    Gcra { gcra: Gcra, burst: u64, cost: u64 },
}

impl LazyLevel {
    #[inline]
    pub fn get(self) -> Level {
        match self {
            Self::Known(level) => level,
            Self::Gcra { gcra, burst, cost } => gcra.level(burst, cost),
        }
    }

    #[inline(always)]
    pub fn delayed(self, micros: u64) -> Self {
        Self::Known(self.get().map_waits(|wait| wait + micros))
    }
}

impl PartialEq for LazyLevel {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for LazyLevel {}

impl fmt::Debug for LazyLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
