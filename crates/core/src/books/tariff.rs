//! What a call costs, worked out exactly and rounded up once.

use super::{MAX_MICROS, Micros};

/// Fractions are added over their common denominator, which must stay below this.
const MAX_DENOMINATOR: u128 = 10_u128.pow(30);

/// So much for every `count` units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnitRate {
    /// From 0 to [`MAX_MICROS`].
    pub amount: Micros,
    /// At least 1.
    pub count: u64,
}

/// An amount for each call, and a rate for each of its units.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tariff {
    call: Micros,
    rates: Vec<UnitRate>,
    denominator: u128,
}

impl Tariff {
    /// `call` is from 0 to [`MAX_MICROS`].
    pub fn new(call: Micros) -> Self {
        Self {
            call,
            rates: Vec::new(),
            denominator: 1,
        }
    }

    /// With one more unit. `None` if the counts have so little in common that no sum is exact.
    pub fn with_rate(mut self, rate: UnitRate) -> Option<Self> {
        let count = u128::from(rate.count);
        let factor = count / greatest_common_divisor(self.denominator, count);
        let denominator = self.denominator.checked_mul(factor)?;
        self.denominator = Some(denominator).filter(|it| *it <= MAX_DENOMINATOR)?;
        self.rates.push(rate);
        Some(self)
    }

    /// `usage` has a number for each rate. It is [`MAX_MICROS`] at most.
    pub fn price(&self, usage: impl IntoIterator<Item = u64>) -> Micros {
        let mut whole = self.call as u128;
        let mut numerator = 0;
        for (rate, used) in self.rates.iter().zip(usage) {
            let count = u128::from(rate.count);
            let product = rate.amount as u128 * u128::from(used);
            whole = whole.saturating_add(product / count);
            numerator += product % count * (self.denominator / count);
        }
        let price = whole.saturating_add(numerator.div_ceil(self.denominator));
        price.min(MAX_MICROS as u128) as Micros
    }

    /// How many of the unit at `place` that much pays for.
    pub fn units_for(&self, place: usize, amount: Micros) -> u64 {
        let rate = self.rates[place];
        let amount = amount.clamp(0, MAX_MICROS) as u128;
        let units = (amount * u128::from(rate.count)).checked_div(rate.amount as u128);
        units.and_then(|it| it.try_into().ok()).unwrap_or(u64::MAX)
    }
}

fn greatest_common_divisor(one: u128, other: u128) -> u128 {
    match other {
        0 => one,
        _ => greatest_common_divisor(other, one % other),
    }
}
