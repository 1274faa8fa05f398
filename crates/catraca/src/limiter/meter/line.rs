//! What a meter holds of one limit.

use std::sync::Arc;

use catraca_core::__private::Stamp;
use smallvec::SmallVec;
use tokio_util::task::AbortOnDropHandle;

use super::Meters;
use crate::{Charge, Limit, LimitStatus};

/// A [`Charge`] that borrows nothing.
#[derive(Clone)]
pub(super) struct OwnedCharge {
    pub limit: Limit,
    pub subject: Arc<[String]>,
    pub cost: u64,
}

type Parts<'a> = SmallVec<[&'a str; 2]>;

/// Lends owned charges to the functions that take borrowed ones.
pub(super) struct Lent<'a>(SmallVec<[(&'a OwnedCharge, Parts<'a>); 2]>);

impl<'a> Lent<'a> {
    pub fn new(owned: impl IntoIterator<Item = &'a OwnedCharge>) -> Self {
        let with_parts =
            |it: &'a OwnedCharge| (it, it.subject.iter().map(String::as_str).collect());
        Self(owned.into_iter().map(with_parts).collect())
    }

    pub fn charges(&self) -> SmallVec<[Charge<'_>; 2]> {
        let pairs = self.0.iter();
        pairs
            .map(|(owned, parts)| owned.limit.of(&parts[..]).cost(owned.cost))
            .collect()
    }
}

pub(super) struct Line {
    /// Its cost is the estimate with every extension.
    pub charge: OwnedCharge,
    /// What the store has charged. It lacks what passed while the store was down.
    pub charged: SmallVec<[(Stamp, u64); 1]>,
    /// What the fallback store has.
    pub charged_locally: Vec<(Stamp, u64)>,
    pub recorded: Option<u64>,
    /// If nothing is recorded, nothing stands.
    pub is_waived: bool,
    /// Renews a slot's lease.
    pub heartbeat: Option<AbortOnDropHandle<()>>,
}

impl Line {
    pub fn new(charge: &Charge<'_>, meters: &Meters) -> Self {
        let mut owned = OwnedCharge {
            limit: charge.limit.clone(),
            subject: charge
                .subject
                .parts()
                .iter()
                .map(|it| it.to_string())
                .collect(),
            cost: charge.cost,
        };
        if owned.limit.is_concurrent() {
            owned.limit = owned.limit.held_by(meters.new_holder());
            owned.cost = 1;
        }
        Self {
            charge: owned,
            charged: SmallVec::new(),
            charged_locally: Vec::new(),
            recorded: None,
            is_waived: false,
            heartbeat: None,
        }
    }

    pub fn is_slot(&self) -> bool {
        self.charge.limit.is_concurrent()
    }

    pub fn is_in(&self, unit: &str) -> bool {
        self.charge.limit.unit.as_deref() == Some(unit)
    }

    pub fn needs_settling(&self) -> bool {
        self.charge.limit.is_reserved() || self.charge.limit.warnings.is_some()
    }

    /// Keeps the receipt of a check of `cost` that has passed.
    pub fn note(&mut self, status: &LimitStatus, cost: u64) {
        match status.stamp() {
            Some(stamp) if status.is_local() => self.charged_locally.push((stamp, cost)),
            Some(stamp) => self.charged.push((stamp, cost)),
            None => {}
        }
    }

    /// The charge that stands.
    pub fn used(&self) -> u64 {
        let unreported = if self.is_waived { 0 } else { self.charge.cost };
        self.recorded.unwrap_or(unreported)
    }
}
