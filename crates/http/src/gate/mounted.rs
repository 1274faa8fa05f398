//! A registry of the gates in this process that have been mounted as a layer.
//!
//! An unnamed gate learns from its first request whether it is nested inside a gate with a limit of
//! the same name. Until then it cannot tell its own counters from the outer gate's.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::plan::limits::limit::RateRule;
use crate::stages::shared::Shared;

static MOUNTED: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) fn note_mounted(gate: &Arc<Shared>) {
    let mut mounted = MOUNTED.lock();
    mounted.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(gate));
    mounted.push(Arc::downgrade(gate));
}

/// Whether the counters that `gate` would use now for `rule` may belong to an enclosing gate.
pub(super) fn may_mean_outer_gate(gate: &Arc<Shared>, rule: &RateRule) -> bool {
    if gate.has_been_outermost.load(Relaxed) || rule.namesakes.load(Relaxed) > 0 {
        return false;
    }
    let mounted: Vec<_> = MOUNTED.lock().iter().filter_map(Weak::upgrade).collect();
    let namesakes = mounted.iter().filter(|other| {
        let rules = other.rules.load();
        other.store_identity == gate.store_identity
            && rules.name.is_none()
            && rules.limit(&rule.name).is_some()
    });
    let (own, others): (Vec<_>, Vec<_>) = namesakes.partition(|it| Arc::ptr_eq(it, gate));
    !own.is_empty() && !others.is_empty()
}
