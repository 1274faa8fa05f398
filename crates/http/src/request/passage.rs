//! What a gate leaves in a request for its own inner half, and for the gates further in.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use smallvec::SmallVec;

use crate::plan::rules::Rules;

/// From the outside in.
pub(crate) type Passages = SmallVec<[Passage; 1]>;

#[derive(Clone)]
pub(crate) struct Passage {
    /// Tells one gate from another.
    pub gate: usize,
    /// Its policy as it was when the request came.
    pub rules: Arc<Rules>,
    pub is_exempt: bool,
    /// Only an outer half leaves this, and its inner half sets it.
    pub taken_over: Option<Arc<AtomicBool>>,
}

impl fmt::Debug for Passage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passage").finish_non_exhaustive()
    }
}
