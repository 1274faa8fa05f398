//! What an operation asks of one counter.

use crate::limit::rate::Rate;
use crate::name::{CellKind, RuleName};
use crate::timestamp::Timestamp;

/// A cost under a rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CounterCharge {
    /// The quota in force.
    pub rate: Rate,
    /// The units to spend.
    pub cost: u64,
    /// Counted and reported, but never the reason for a refusal.
    pub shadow: bool,
    /// The cost is an estimate, which will be settled.
    pub is_estimate: bool,
    /// It is the block of the charge before it: an estimate of 0, of which a unit is spent when that charge is denied.
    pub is_block: bool,
    /// If not, a block is only read.
    pub may_block: bool,
}

impl CounterCharge {
    /// Of an enforced limit whose cost is known.
    pub const fn new(rate: Rate, cost: u64) -> Self {
        Self {
            rate,
            cost,
            shadow: false,
            is_estimate: false,
            is_block: false,
            may_block: true,
        }
    }

    /// What must be left for it to pass. An estimate of 0 needs a unit, or work would go on past any overdraft.
    #[inline]
    pub fn needs(&self) -> u64 {
        self.cost.max(self.is_estimate.into())
    }
}

/// A charge with its counter's name, as it reaches a store.
#[derive(Clone, Copy, Debug)]
pub struct NamedCharge<'a> {
    /// The limit.
    pub rule: &'a RuleName,
    /// Who is counted.
    pub subject: &'a [&'a str],
    /// What is asked.
    pub charge: CounterCharge,
}

impl NamedCharge<'_> {
    /// The part of its subject that chooses its slot on a cluster.
    pub fn tenant(&self) -> Option<&str> {
        match (self.rule.kind, self.subject) {
            (CellKind::Marker, [_id]) => None,
            (_, subject) => subject.first().copied(),
        }
    }
}

impl AsRef<Self> for CounterCharge {
    #[inline]
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsRef<CounterCharge> for NamedCharge<'_> {
    #[inline]
    fn as_ref(&self) -> &CounterCharge {
        &self.charge
    }
}

/// The stretch of the store's time in which an operation's rates hold. Calendars and dated changes end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its first microsecond.
    pub from: u64,
    /// The first microsecond after it.
    pub until: u64,
}

impl Span {
    /// For rates that do not depend on the time.
    pub const ALWAYS: Self = Self {
        from: 0,
        until: 1 << 53,
    };

    /// Whether the rates hold at `now`.
    #[inline]
    pub fn contains(self, now: Timestamp) -> bool {
        (self.from..self.until).contains(&now.0)
    }

    /// The stretch that both have.
    #[inline]
    pub fn intersect(self, other: Self) -> Self {
        Self {
            from: self.from.max(other.from),
            until: self.until.min(other.until),
        }
    }
}
