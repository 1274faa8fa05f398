//! What one limit said about a request.

use std::sync::Arc;
use std::time::Duration;

use catraca::{LimitStatus, Timestamp, Verdict};

use crate::plan::limit::Heading;
use crate::plan::metering::Measure;

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub rule: Arc<Heading>,
    pub status: LimitStatus,
    /// The time in which the whole limit comes back.
    pub window: Duration,
    /// The moment on the store's clock from which its waits count.
    pub at: Timestamp,
}

impl Reading {
    /// Shadow limits and those that failed open have nothing to tell a caller.
    #[inline]
    pub fn is_shown(&self) -> bool {
        !self.status.is_shadow() && self.status.verdict() != Verdict::Unchecked
    }

    #[inline]
    pub fn is_in_headers(&self) -> bool {
        self.is_shown() && !self.rule.is_private
    }

    #[inline]
    pub fn is_of_slots(&self) -> bool {
        matches!(self.rule.measure, Measure::Slots)
    }

    #[inline]
    pub fn refuses(&self) -> bool {
        matches!(self.status.verdict(), Verdict::Denied | Verdict::NeverFits)
    }

    /// Orders refusals: one that can never fit is the gravest, and then the one with the longest wait.
    pub fn gravity(&self) -> (bool, Duration) {
        let never_fits = self.status.verdict() == Verdict::NeverFits;
        (never_fits, self.status.retry_after())
    }
}
