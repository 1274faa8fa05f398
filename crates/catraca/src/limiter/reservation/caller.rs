//! Whom a meter charges.

use std::sync::Arc;
use std::time::Duration;

use crate::observer::Attributes;
use crate::{Limit, LimitStatus};

/// A caller whom a meter's events name, and whose quotas may change while their work runs.
pub trait MeteredCaller: Attributes + Send + Sync {
    /// What a new request of theirs would meet, where an earlier one has met `limit`.
    fn in_force(&self, limit: &Limit) -> InForce;

    /// Their settled usage of the limit `rule` has reached `percent` of its quota.
    fn warn(&self, rule: &str, percent: u8, status: &LimitStatus);
}

/// What holds for a caller under one rule.
#[derive(Debug)]
pub enum InForce {
    /// What held before.
    Same,
    /// This limit.
    Limit(Limit),
    /// No limit.
    Off,
    /// An operator's block, for so much longer.
    Blocked(Duration),
}

/// A reservation that no gate has made has no caller.
pub(crate) type SharedCaller = Option<Arc<dyn MeteredCaller>>;

pub(super) fn attributes(caller: &SharedCaller) -> Option<&dyn Attributes> {
    Some(caller.as_deref()?)
}
