//! Several limits decided together: all are charged, or none.

use crate::limit::counter::Counter;
use crate::limit::rate::Rate;
use crate::{Decision, LimitStatus, Timestamp, Verdict};

/// What a check asks of one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct CounterCharge {
    pub rate: Rate,
    pub cost: u64,
    /// Counted and reported, but never the reason for a refusal.
    pub shadow: bool,
}

/// The stretch of the store's time in which an operation's rates hold. Calendars and dated changes end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Span {
    pub from: u64,
    pub until: u64,
}

impl Span {
    pub const ALWAYS: Self = Self {
        from: 0,
        until: 1 << 53,
    };

    pub fn contains(self, now: Timestamp) -> bool {
        (self.from..self.until).contains(&now.0)
    }

    pub fn intersect(self, other: Self) -> Self {
        Self {
            from: self.from.max(other.from),
            until: self.until.min(other.until),
        }
    }
}

/// Decides `charges` against their counters, and with `spend` charges them if every enforced one fits.
#[doc(hidden)]
pub fn check(
    charges: &[CounterCharge],
    counters: &mut [Option<Counter>],
    spend: bool,
    now: Timestamp,
    out: &mut Decision,
) {
    out.start(now);
    for (charge, counter) in charges.iter().zip(&*counters) {
        out.push(read(charge, counter, now));
    }
    if spend && out.verdict() == Verdict::Allowed {
        for ((charge, counter), status) in charges.iter().zip(counters).zip(out.limits_mut()) {
            if let Some(charged) = try_charge(charge, counter, now) {
                *status = charged;
            }
        }
    }
}

/// The same as [`check`] with one charge and `spend`. A warm counter that allows takes one pass.
#[inline(always)]
#[doc(hidden)]
pub fn check_one(
    charge: &CounterCharge,
    counter: &mut Option<Counter>,
    now: Timestamp,
    out: &mut LimitStatus,
) {
    // Apart, so that the warm path's numbers stay in registers.
    #[inline(never)]
    fn otherwise(
        charge: &CounterCharge,
        counter: &mut Option<Counter>,
        now: Timestamp,
        out: &mut LimitStatus,
    ) {
        *out = try_charge(charge, counter, now).unwrap_or_else(|| read(charge, counter, now));
    }
    match counter
        .as_mut()
        .and_then(|counter| counter.try_charge_again(charge.rate, charge.cost, now))
    {
        Some((level, stamp)) => {
            *out = LimitStatus::lazy(charge, Verdict::Allowed, level, Some(stamp));
        }
        None => otherwise(charge, counter, now, out),
    }
}

/// What `charge` was told, given the counter as its charge left it.
#[doc(hidden)]
pub fn just_charged(charge: &CounterCharge, counter: Counter) -> LimitStatus {
    let stamp = counter.stamp();
    let level = Counter::level(
        &Some(counter),
        charge.rate,
        charge.cost,
        Timestamp(stamp.at),
    );
    LimitStatus::new(charge, Verdict::Allowed, level, Some(stamp))
}

fn read(charge: &CounterCharge, counter: &Option<Counter>, now: Timestamp) -> LimitStatus {
    let limit = charge.rate.limit();
    let level = Counter::level(counter, charge.rate, charge.cost, now);
    let verdict = match charge.cost {
        cost if cost <= level.remaining => Verdict::Allowed,
        cost if cost <= limit => Verdict::Denied,
        _ => Verdict::NeverFits,
    };
    LimitStatus::new(charge, verdict, level, None)
}

fn try_charge(
    charge: &CounterCharge,
    counter: &mut Option<Counter>,
    now: Timestamp,
) -> Option<LimitStatus> {
    let (level, stamp) = Counter::try_charge(counter, charge.rate, charge.cost, now)?;
    Some(LimitStatus::new(
        charge,
        Verdict::Allowed,
        level.get(),
        Some(stamp),
    ))
}
