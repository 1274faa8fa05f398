//! What a call has used and cost, for a proxy's access log.

use std::collections::BTreeMap;

use crate::books::amount::Amount;

/// Called once, after the first try at the writes that end a call.
pub type OnEnd = Box<dyn FnOnce(CallTotals) + Send + Sync>;

/// What a call has come to.
#[derive(Debug, Default)]
pub struct CallTotals {
    /// What was billed of each unit, or else what was recorded.
    pub usage: BTreeMap<String, u64>,
    /// `None` if the call is not charged.
    pub cost: Option<Amount>,
}
