//! One subject's usage of one limit, whatever the algorithm.
//!
//! A refusal writes nothing, so a counter under a changed quota is always read as if the change had come with its
//! latest charge. That reading does not shift between calls, which is why the advertised wait works.

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::limit::fixed_window::{FixedWindow, aligned};
use crate::limit::gcra::Gcra;
use crate::limit::level::{LazyLevel, Level};
use crate::limit::rate::{MAX_LIMIT, Rate};
use crate::limit::sliding_window::Log;

/// A counter that is further ahead of the clock than this, in microseconds, was charged while the clock was wrong.
const MAX_LEAD: u64 = 86_400_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Counter {
    /// The latest charge. The counter's time runs back from here only when it is [healed](Self::heal) or reset.
    at: u64,
    /// Changes whenever earlier receipts become void.
    generation: u32,
    /// The latest limit, saturated. Only eviction from memory needs it.
    #[serde(skip)]
    limit: u32,
    usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Usage {
    Sliding(Box<Log>),
    Gcra(Gcra),
    Fixed(FixedWindow),
}

/// Names a charge for its refund.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Stamp {
    pub at: u64,
    pub generation: u32,
}

impl Counter {
    /// From this moment on the counter is the same as none.
    #[inline]
    pub fn expires_at(&self) -> Timestamp {
        Timestamp(match &self.usage {
            Usage::Sliding(log) => self.at + log.window,
            Usage::Gcra(gcra) => self.at + gcra.lifetime(),
            Usage::Fixed(fixed) => fixed.end,
        })
    }

    /// The share of its limit that is spent, in units of 2^-32, or `None` from one half on.
    pub fn share_below_half(&self, now: Timestamp) -> Option<u32> {
        let (used, limit) = (self.used(now.0.max(self.at)), u64::from(self.limit));
        (used * 2 < limit).then(|| ((used << 32) / limit) as u32)
    }

    fn used(&self, now: u64) -> u64 {
        match &self.usage {
            Usage::Sliding(log) => log.used(now, log.window),
            Usage::Gcra(gcra) => gcra
                .after(now - self.at, gcra.interval)
                .used()
                .min(MAX_LIMIT),
            Usage::Fixed(fixed) => fixed.used,
        }
    }

    /// A counter of `rate`'s algorithm on which `units` were spent `at`.
    #[cold]
    fn holding(units: u64, at: u64, end: u64, generation: u32, rate: Rate) -> Self {
        let usage = match rate {
            Rate::Sliding { window, .. } => {
                Usage::Sliding(Box::new(Log::holding(units, at, window)))
            }
            Rate::Gcra { interval, .. } => Usage::Gcra(Gcra::holding(units, interval)),
            Rate::Fixed { .. } | Rate::Calendar { .. } => {
                Usage::Fixed(FixedWindow { used: units, end })
            }
        };
        Self {
            at,
            generation,
            limit: 0,
            usage,
        }
    }

    /// The same usage under another algorithm.
    fn converted(&self, rate: Rate) -> Self {
        Self::holding(
            self.used(self.at),
            self.at,
            self.expires_at().0,
            self.generation.wrapping_add(1),
            rate,
        )
    }

    /// The level of `slot` under `rate`, with waits counted from `now`.
    pub(crate) fn level(slot: &Option<Self>, rate: Rate, cost: u64, now: Timestamp) -> Level {
        let Some(counter) = slot.as_ref().filter(|counter| counter.expires_at() > now) else {
            return Level {
                remaining: rate.limit(),
                ..Level::default()
            };
        };
        let level = counter
            .read(rate, cost, now.0)
            .or_else(|| counter.converted(rate).read(rate, cost, now.0));
        let (behind, lifetime) = (
            counter.at.saturating_sub(now.0),
            counter.expires_at().0 - now.0,
        );
        level
            .unwrap_or_default()
            .map_waits(|wait| (wait + behind).min(lifetime))
    }

    /// `None` if `rate` is of another algorithm.
    fn read(&self, rate: Rate, cost: u64, clock: u64) -> Option<Level> {
        let now = clock.max(self.at);
        match (&self.usage, rate) {
            (Usage::Sliding(log), Rate::Sliding { limit, window }) => {
                Some(log.level(limit, window, cost, now))
            }
            (Usage::Gcra(gcra), Rate::Gcra { burst, interval }) => {
                Some(gcra.after(now - self.at, interval).level(burst, cost))
            }
            (Usage::Fixed(fixed), _) => Some(fixed.within(self.at, bounds(rate, clock)?).level(
                rate.limit(),
                cost,
                now,
            )),
            _ => None,
        }
    }

    /// Spends `cost` if it fits and is not zero. Otherwise the counter is left as it was.
    pub(crate) fn try_charge(
        slot: &mut Option<Self>,
        rate: Rate,
        cost: u64,
        now: Timestamp,
    ) -> Option<(LazyLevel, Stamp)> {
        let mut counter = match slot {
            _ if !rate.can_charge(cost) => return None,
            Some(counter) if counter.follows(rate) => {
                return counter.try_charge_again(rate, cost, now);
            }
            Some(counter) if counter.expires_at() > now => counter.converted(rate),
            _ => Self::holding(0, now.0, 0, now.0 as u32, rate),
        };
        let charged = counter.spend(rate, cost, now.0)?;
        *slot = Some(counter);
        Some(charged)
    }

    /// The same, but also `None` if the counter is of another algorithm.
    #[inline(always)]
    pub(crate) fn try_charge_again(
        &mut self,
        rate: Rate,
        cost: u64,
        now: Timestamp,
    ) -> Option<(LazyLevel, Stamp)> {
        // Each arm names its algorithm again, and so compiles to code for that one alone.
        match (&self.usage, rate) {
            (Usage::Gcra(_), Rate::Gcra { burst, interval }) => {
                self.renew_and_spend(Rate::Gcra { burst, interval }, cost, now)
            }
            (Usage::Sliding(_), Rate::Sliding { limit, window }) => {
                self.renew_and_spend(Rate::Sliding { limit, window }, cost, now)
            }
            _ if self.follows(rate) => self.renew_and_spend(rate, cost, now),
            _ => None,
        }
    }

    #[inline(always)]
    fn renew_and_spend(
        &mut self,
        rate: Rate,
        cost: u64,
        now: Timestamp,
    ) -> Option<(LazyLevel, Stamp)> {
        if !rate.can_charge(cost) {
            return None;
        }
        if self.expires_at() <= now {
            self.restart(rate, now);
        }
        self.spend(rate, cost, now.0)
    }

    #[inline]
    fn follows(&self, rate: Rate) -> bool {
        matches!(
            (&self.usage, rate),
            (Usage::Sliding(_), Rate::Sliding { .. })
                | (Usage::Gcra(_), Rate::Gcra { .. })
                | (Usage::Fixed(_), Rate::Fixed { .. } | Rate::Calendar { .. })
        )
    }

    /// Makes an expired counter a new one, keeping its allocation.
    #[inline]
    fn restart(&mut self, rate: Rate, now: Timestamp) {
        self.clear();
        (self.at, self.generation) = (now.0, now.0 as u32);
        if let (Usage::Sliding(log), Rate::Sliding { window, .. }) = (&mut self.usage, rate) {
            log.window = window;
        }
    }

    #[inline(always)]
    fn spend(&mut self, rate: Rate, cost: u64, clock: u64) -> Option<(LazyLevel, Stamp)> {
        let (now, limit) = (clock.max(self.at), rate.limit());
        let mut voids_receipts = false;
        let level = match (&mut self.usage, rate) {
            (Usage::Sliding(log), Rate::Sliding { window, .. }) => {
                voids_receipts = log.window != window;
                LazyLevel::Known(log.try_charge(limit, window, cost, now)?)
            }
            (Usage::Gcra(gcra), Rate::Gcra { interval, .. }) => {
                let paid = gcra.after(now - self.at, interval);
                if paid.debt > (limit - cost) * interval {
                    return None;
                }
                *gcra = Gcra {
                    debt: paid.debt + cost * interval,
                    interval,
                };
                LazyLevel::Gcra {
                    gcra: *gcra,
                    burst: limit,
                    cost,
                }
            }
            (Usage::Fixed(fixed), _) => {
                let current = fixed.within(self.at, bounds(rate, clock)?);
                if current.used + cost > limit {
                    return None;
                }
                voids_receipts = current.used < fixed.used;
                *fixed = FixedWindow {
                    used: current.used + cost,
                    ..current
                };
                LazyLevel::Known(fixed.level(limit, cost, now))
            }
            _ => return None,
        };
        self.at = now;
        self.generation = self.generation.wrapping_add(voids_receipts.into());
        self.limit = limit.try_into().unwrap_or(u32::MAX);
        let level = if now == clock {
            level
        } else {
            level.delayed(now - clock)
        };
        Some((level, self.stamp()))
    }

    /// Names the latest charge.
    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp {
            at: self.at,
            generation: self.generation,
        }
    }

    /// Gives back as much of a charge as is safe. Returns whether the counter needs saving.
    pub fn refund(slot: &mut Option<Self>, stamp: Stamp, cost: u64, now: Timestamp) -> bool {
        let Some(counter) = slot
            .as_mut()
            .filter(|it| it.expires_at() > now && it.generation == stamp.generation)
        else {
            return false;
        };
        match &mut counter.usage {
            Usage::Sliding(log) => log.refund(stamp.at, cost, now.0.max(counter.at)),
            // Time may have paid off part of an earlier charge, and a later one taken its place.
            Usage::Gcra(_) if stamp.at != counter.at => return false,
            Usage::Gcra(gcra) => {
                gcra.debt = gcra.debt.saturating_sub(cost.saturating_mul(gcra.interval));
            }
            Usage::Fixed(fixed) => fixed.used = fixed.used.saturating_sub(cost),
        }
        true
    }

    /// Empties the counter, but keeps it until it expires so that its receipts stay void. Returns whether it needs
    /// saving.
    pub fn reset(slot: &mut Option<Self>, now: Timestamp) -> bool {
        let Some(counter) = slot.as_mut().filter(|counter| counter.expires_at() > now) else {
            return false;
        };
        counter.clear();
        counter.move_back(now.0.min(counter.at));
        true
    }

    #[inline]
    pub fn is_from_the_future(&self, now: Timestamp) -> bool {
        self.at > now.0 + MAX_LEAD
    }

    /// Brings a counter back from the future, with its usage. Returns whether it needs saving, which it does even after
    /// a refusal: otherwise it would be brought back again and again, and never expire.
    pub fn heal(slot: &mut Option<Self>, rate: Rate, now: Timestamp) -> bool {
        let Some(counter) = slot
            .as_mut()
            .filter(|counter| counter.is_from_the_future(now))
        else {
            return false;
        };
        counter.move_back(now.0);
        if let (Usage::Fixed(fixed), Some((_, end))) = (&mut counter.usage, bounds(rate, now.0)) {
            fixed.end = end;
        }
        true
    }

    /// Shifts all its times so that its latest charge was `at`, and voids its receipts.
    fn move_back(&mut self, at: u64) {
        let shift = self.at - at;
        match &mut self.usage {
            Usage::Sliding(log) => log.move_back(shift),
            Usage::Gcra(_) => {}
            Usage::Fixed(fixed) => fixed.end -= shift,
        }
        self.at = at;
        self.generation = self.generation.wrapping_add(1);
    }

    #[inline]
    fn clear(&mut self) {
        match &mut self.usage {
            Usage::Sliding(log) => log.clear(),
            Usage::Gcra(gcra) => gcra.debt = 0,
            Usage::Fixed(fixed) => fixed.used = 0,
        }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.at <= Timestamp::MAX.0
            && match &self.usage {
                Usage::Sliding(log) => log.is_valid(self.at),
                Usage::Gcra(gcra) => gcra.is_valid(),
                Usage::Fixed(fixed) => {
                    fixed.used <= MAX_LIMIT && (self.at + 1..1 << 53).contains(&fixed.end)
                }
            }
    }
}

/// The fixed window that holds `now`, for the rates that have one.
#[inline(always)]
fn bounds(rate: Rate, now: u64) -> Option<(u64, u64)> {
    match rate {
        Rate::Fixed { window, .. } => Some(aligned(now, window)),
        Rate::Calendar { start, end, .. } => Some((start, end)),
        Rate::Sliding { .. } | Rate::Gcra { .. } => None,
    }
}
