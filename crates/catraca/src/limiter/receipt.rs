use std::fmt;

use catraca_core::__private::Stamp;

use super::outage::Decider;
use crate::{Charge, Decision, Limit};

/// The right to take back what one check charged. [`Limiter::refund`](crate::Limiter::refund) uses it up, and a reset
/// makes it void.
pub struct Receipt {
    pub(super) items: Vec<Item>,
}

pub(super) struct Item {
    pub limit: Limit,
    pub subject: Vec<String>,
    pub cost: u64,
    pub stamp: Stamp,
    /// Which store has the charge.
    pub decider: Decider,
}

impl Receipt {
    /// Without `deciders`, the store decided all.
    pub(super) fn new(charges: &[Charge<'_>], decision: &Decision, deciders: &[Decider]) -> Self {
        let mut items = Vec::new();
        for (place, (charge, status)) in charges.iter().zip(decision.limits()).enumerate() {
            if let Some(stamp) = status.stamp() {
                items.push(Item {
                    limit: charge.limit.clone(),
                    subject: charge
                        .subject
                        .parts()
                        .iter()
                        .map(|part| (*part).to_owned())
                        .collect(),
                    cost: charge.cost,
                    stamp,
                    decider: deciders.get(place).copied().unwrap_or(Decider::Store),
                });
            }
        }
        Self { items }
    }

    /// Keeps only the charges of the limits whose name passes `keep`.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.items.retain(|item| keep(item.limit.name()));
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.items.iter().map(|item| (item.limit.name(), item.cost)))
            .finish()
    }
}
