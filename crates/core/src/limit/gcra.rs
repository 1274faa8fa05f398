//! The generic cell rate algorithm. Each unit adds one interval of debt, time pays debt off, and a charge fits while
//! the debt stays within `burst` intervals. Debt is in nanoseconds: in microseconds, 600,000 a second would round to
//! a million.

use serde::{Deserialize, Serialize};

use crate::limit::level::Level;
use crate::limit::rate::MAX_DEBT_NANOS;

/// The debt at the counter's latest charge, and the interval under which it was run up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gcra {
    pub debt: u64,
    pub interval: u64,
}

impl Gcra {
    pub fn holding(units: u64, interval: u64) -> Self {
        Self {
            debt: units.saturating_mul(interval).min(MAX_DEBT_NANOS),
            interval,
        }
    }

    /// The same units under `interval`, rounded up, once `elapsed` microseconds have paid some off.
    #[inline]
    pub fn after(self, elapsed: u64, interval: u64) -> Self {
        let debt = if interval == self.interval {
            self.debt
        } else {
            self.rescaled(interval)
        };
        Self {
            debt: debt.saturating_sub(elapsed.saturating_mul(1000)),
            interval,
        }
    }

    #[cold]
    fn rescaled(self, interval: u64) -> u64 {
        let debt = (u128::from(self.debt) * u128::from(interval)).div_ceil(self.interval.into());
        debt.min(MAX_DEBT_NANOS.into()) as u64
    }

    #[inline]
    pub fn used(self) -> u64 {
        self.debt.div_ceil(self.interval)
    }

    /// Never zero, so that a reset counter outlasts the instant at which its receipts could match.
    #[inline]
    pub fn lifetime(self) -> u64 {
        whole_micros(self.debt).max(1)
    }

    /// Microseconds until `cost`, which is at most `burst`, fits.
    #[inline]
    pub fn wait(self, burst: u64, cost: u64) -> u64 {
        whole_micros(self.debt.saturating_sub((burst - cost) * self.interval))
    }

    #[inline(always)]
    pub fn level(self, burst: u64, cost: u64) -> Level {
        let remaining = burst.saturating_sub(self.used());
        Level::from_waits(burst, remaining, cost, whole_micros(self.debt), |units| {
            self.wait(burst, units)
        })
    }

    pub fn is_valid(self) -> bool {
        self.debt <= MAX_DEBT_NANOS && (1..=MAX_DEBT_NANOS).contains(&self.interval)
    }
}

#[inline(always)]
#[expect(
    clippy::manual_div_ceil,
    reason = "a debt is too small to overflow, and this takes half the instructions"
)]
fn whole_micros(nanos: u64) -> u64 {
    (nanos + 999) / 1000
}
