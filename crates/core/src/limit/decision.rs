use std::time::Duration;

use crate::Timestamp;
use crate::limit::check::CounterCharge;
use crate::limit::counter::Stamp;
use crate::limit::level::{LazyLevel, Level};
use crate::limit::statuses::Statuses;

/// The result of a check, or of one limit in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The cost fits.
    Allowed,
    /// The store is down, and the limit fails open. Nothing was counted.
    Unchecked,
    /// The cost does not fit now, but will.
    Denied,
    /// The cost is above the limit itself, so waiting cannot help.
    NeverFits,
}

/// The answer to a check of one or more limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a refusal is an answer, not an error: look at `is_allowed`"]
pub struct Decision {
    now: Timestamp,
    verdict: Verdict,
    evicted: u32,
    limits: Statuses,
}

impl Decision {
    /// The gravest verdict of the limits that are not in shadow.
    #[inline]
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Whether the work may go ahead: [`Verdict::Allowed`] or [`Verdict::Unchecked`].
    #[inline]
    pub fn is_allowed(&self) -> bool {
        matches!(self.verdict, Verdict::Allowed | Verdict::Unchecked)
    }

    /// After [`Verdict::Denied`], the wait until time has given back enough, if nothing else is charged meanwhile.
    pub fn retry_after(&self) -> Option<Duration> {
        let enforced = self.limits.iter().filter(|limit| !limit.shadow);
        enforced
            .map(LimitStatus::retry_after)
            .max()
            .filter(|_| self.verdict == Verdict::Denied)
    }

    /// Each limit, in the order of the charges.
    #[inline]
    pub fn limits(&self) -> &[LimitStatus] {
        &self.limits
    }

    /// The moment on the store's clock from which the waits count.
    pub fn decided_at(&self) -> Timestamp {
        self.now
    }
}

/// Not part of the API.
#[doc(hidden)]
impl Decision {
    #[inline]
    pub fn empty() -> Self {
        Self {
            now: Timestamp(0),
            verdict: Verdict::Allowed,
            evicted: 0,
            limits: Statuses::None,
        }
    }

    /// Takes `status` field by field, so that a caller loads only those that it looks at.
    #[inline(always)]
    pub fn of_one(now: Timestamp, charge: &CounterCharge, status: &LimitStatus) -> Self {
        let limit = LimitStatus {
            limit: charge.rate.limit(),
            shadow: charge.shadow,
            ..*status
        };
        let verdict = if limit.shadow {
            Verdict::Allowed
        } else {
            limit.verdict
        };
        Self {
            now,
            verdict,
            evicted: 0,
            limits: Statuses::One(limit),
        }
    }

    pub fn of(now: Timestamp, limits: impl IntoIterator<Item = LimitStatus>) -> Self {
        let mut decision = Self {
            now,
            ..Self::empty()
        };
        limits.into_iter().for_each(|limit| decision.push(limit));
        decision
    }

    #[inline]
    pub(crate) fn start(&mut self, now: Timestamp) {
        (self.now, self.verdict) = (now, Verdict::Allowed);
        self.limits = Statuses::None;
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, limit: LimitStatus) {
        if !limit.shadow && limit.verdict as u8 > self.verdict as u8 {
            self.verdict = limit.verdict;
        }
        self.limits.push(limit);
    }

    pub(crate) fn limits_mut(&mut self) -> &mut [LimitStatus] {
        &mut self.limits
    }

    /// How many live counters the store dropped to make room.
    #[inline]
    pub fn evicted(&self) -> u32 {
        self.evicted
    }

    pub fn set_evicted(&mut self, count: u32) {
        self.evicted = count;
    }
}

/// One limit's state after a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitStatus {
    limit: u64,
    level: LazyLevel,
    charged_at: u64,
    generation: u32,
    charged: bool,
    verdict: Verdict,
    shadow: bool,
}

impl LimitStatus {
    /// What this limit alone said. It can allow a check that another refuses.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Whether the limit is only counted and reported.
    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// The most that can be spent at once: the quota's count, or its burst.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// What can still be spent now.
    pub fn remaining(&self) -> u64 {
        self.level().remaining
    }

    /// The time until the same cost fits, after any charge. Zero if it fits now, or never will.
    pub fn retry_after(&self) -> Duration {
        Duration::from_micros(self.level().retry)
    }

    /// The time until [`remaining`](Self::remaining) grows. Zero if nothing is spent.
    pub fn next_unit_after(&self) -> Duration {
        Duration::from_micros(self.level().next_unit)
    }

    /// The time until the whole limit is back.
    pub fn full_after(&self) -> Duration {
        Duration::from_micros(self.level().full)
    }
}

/// Not part of the API.
#[doc(hidden)]
impl LimitStatus {
    #[inline(always)]
    pub fn new(
        charge: &CounterCharge,
        verdict: Verdict,
        level: Level,
        stamp: Option<Stamp>,
    ) -> Self {
        Self::lazy(charge, verdict, LazyLevel::Known(level), stamp)
    }

    #[inline(always)]
    pub(crate) fn lazy(
        charge: &CounterCharge,
        verdict: Verdict,
        level: LazyLevel,
        stamp: Option<Stamp>,
    ) -> Self {
        let Stamp {
            at: charged_at,
            generation,
        } = stamp.unwrap_or_default();
        let (limit, shadow) = (charge.rate.limit(), charge.shadow);
        Self {
            limit,
            level,
            charged_at,
            generation,
            charged: stamp.is_some(),
            verdict,
            shadow,
        }
    }

    /// For a store to overwrite.
    #[inline(always)]
    pub fn unchecked(charge: &CounterCharge) -> Self {
        Self::new(charge, Verdict::Unchecked, Level::default(), None)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.charged.then_some(Stamp {
            at: self.charged_at,
            generation: self.generation,
        })
    }

    #[inline]
    pub fn level(&self) -> Level {
        self.level.get()
    }

    #[inline]
    pub fn revised(self, verdict: Verdict, level: Level) -> Self {
        Self {
            verdict,
            level: LazyLevel::Known(level),
            ..self
        }
    }
}
