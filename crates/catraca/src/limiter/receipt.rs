use std::fmt;

use catraca_core::__private::Stamp;

use crate::{Charge, Decision, Limit};

/// The right to take back what one check charged. [`Limiter::refund`](crate::Limiter::refund) uses it up, and a reset
/// makes it void.
pub struct Receipt {
    pub(super) items: Vec<Item>,
    /// The charge went to the fallback store.
    pub(super) local: bool,
}

pub(super) struct Item {
    pub limit: Limit,
    pub subject: Vec<String>,
    pub cost: u64,
    pub stamp: Stamp,
}

impl Receipt {
    pub(super) fn new(charges: &[Charge<'_>], decision: &Decision, local: bool) -> Self {
        let items = charges
            .iter()
            .zip(decision.limits())
            .filter_map(|(charge, status)| {
                let subject = charge
                    .subject
                    .parts()
                    .iter()
                    .map(|part| (*part).to_owned())
                    .collect();
                Some(Item {
                    stamp: status.stamp()?,
                    limit: charge.limit.clone(),
                    subject,
                    cost: charge.cost,
                })
            });
        Self {
            items: items.collect(),
            local,
        }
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
