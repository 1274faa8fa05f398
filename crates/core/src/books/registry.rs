//! The balances that a namespace has had, so that a renamed one strands nobody's credit.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Micros;

/// What tells one balance's accounts from another's. It is stored, so the fields are part of the format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BalanceId {
    /// The balance's name.
    pub name: String,
    /// The attributes that it counts by.
    pub by: BTreeSet<String>,
}

/// Each balance that a namespace has had.
pub type Registry = BTreeSet<BalanceId>;

/// The `warn_below` of each balance that has any, by the balance's name. The highest amount comes first.
pub type Thresholds = BTreeMap<String, Vec<Micros>>;

/// What a policy says of balances.
#[derive(Clone, Debug, Default)]
pub struct PolicyBalances {
    /// Its own.
    pub own: Registry,
    /// The names of balances that are retired, or another service's.
    pub others: Vec<String>,
    /// The `warn_below` of its own balances.
    pub thresholds: Thresholds,
}

impl PolicyBalances {
    /// A balance that only the policy has, and one that only `registry` has. The first may be the second
    /// under another name.
    pub fn conflict_with<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> Option<(&'a BalanceId, &'a BalanceId)> {
        let mut left_out = registry.difference(&self.own);
        let old = left_out.find(|it| !self.others.contains(&it.name))?;
        Some((self.own.difference(registry).next()?, old))
    }
}
