//! What a meter holds of one limit.

use std::sync::Arc;

use catraca_core::__private::Stamp;
use smallvec::SmallVec;

use super::Meters;
use super::owned::OwnedCharge;
use crate::renewer::Upkeep;
use crate::{Charge, LimitStatus};

/// The most charges of one line that are kept apart. A sliding window keeps fewer hits.
const MAX_CHARGES: usize = 256;

/// What one store has charged, the earliest first.
pub(super) type Charged = SmallVec<[(Stamp, u64); 1]>;

pub(super) struct Line {
    /// Its cost is the estimate with every extension.
    pub charge: OwnedCharge,
    /// What the store has charged. It lacks what passed while the store was down.
    pub charged: Charged,
    /// What the fallback store has.
    pub charged_locally: Charged,
    pub recorded: Option<u64>,
    /// If nothing is recorded, nothing stands.
    pub is_waived: bool,
    /// Renews a slot's lease.
    pub lease: Option<Upkeep>,
}

impl Line {
    /// One for each charge.
    pub fn of(charges: &[Charge<'_>], meters: &Meters) -> Vec<Self> {
        let mut lines = Vec::<Self>::with_capacity(charges.len());
        for charge in charges {
            // Limits that are decided together mostly count the same subject.
            let parts = charge.subject.parts();
            let subject = match lines.last().map(|line| &line.charge.subject) {
                Some(subject) if subject[..] == *parts => subject.clone(),
                _ => parts.iter().map(|part| String::from(*part)).collect(),
            };
            lines.push(Self::new(charge, subject, meters));
        }
        lines
    }

    #[inline]
    fn new(charge: &Charge<'_>, subject: Arc<[String]>, meters: &Meters) -> Self {
        let mut owned = OwnedCharge {
            limit: charge.limit.clone(),
            subject,
            cost: charge.cost,
        };
        if owned.limit.is_concurrent() {
            owned.limit.set_holder(meters.new_holder());
            owned.cost = 1;
        }
        Self {
            charge: owned,
            charged: Charged::new(),
            charged_locally: Charged::new(),
            recorded: None,
            is_waived: false,
            lease: None,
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
        let charged = if status.is_local() {
            &mut self.charged_locally
        } else {
            &mut self.charged
        };
        charged.extend(status.stamp().map(|stamp| (stamp, cost)));
        if charged.len() > MAX_CHARGES {
            merge_earliest(charged);
        }
    }

    /// The charge that stands.
    pub fn used(&self) -> u64 {
        let unreported = if self.is_waived { 0 } else { self.charge.cost };
        self.recorded.unwrap_or(unreported)
    }
}

/// Usage is taken from the earliest charges, so those are the least likely to be given back. The
/// two keep the earlier stamp, under which a refund may come out too small, and never too large.
fn merge_earliest(charged: &mut Charged) {
    let is_of_one_period = |pair: &[(Stamp, u64)]| pair[0].0.generation == pair[1].0.generation;
    let place = charged.windows(2).position(is_of_one_period).unwrap_or(0);
    let (_, cost) = charged.remove(place + 1);
    charged[place].1 = charged[place].1.saturating_add(cost);
}
