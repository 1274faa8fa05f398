//! What all the limits of a check say together.

use std::time::Duration;

use crate::limit::status::{LimitStatus, Verdict};
use crate::limit::statuses::Statuses;
use crate::timestamp::Timestamp;

/// The answer to a check of one or more limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a refusal is an answer, not an error: look at `is_allowed`"]
pub struct Decision {
    now: Timestamp,
    verdict: Verdict,
    pub(crate) evicted: u32,
    limits: Statuses,
}

impl Decision {
    /// The gravest verdict of the limits that are not in shadow.
    #[inline]
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Whether the work may go ahead: [`Verdict::Allowed`] or [`Verdict::Unchecked`].
    #[inline]
    pub fn is_allowed(&self) -> bool {
        matches!(self.verdict, Verdict::Allowed | Verdict::Unchecked)
    }

    /// After [`Verdict::Denied`], the wait until time has given back enough, if nothing else is charged meanwhile.
    pub fn retry_after(&self) -> Option<Duration> {
        let enforced = self.limits.iter().filter(|limit| !limit.shadow);
        enforced
            .map(LimitStatus::retry_after)
            .max()
            .filter(|_| self.verdict == Verdict::Denied)
    }

    /// Each limit, in the order of the charges.
    #[inline]
    pub fn limits(&self) -> &[LimitStatus] {
        &self.limits
    }

    /// The moment on the store's clock from which the waits count.
    pub fn decided_at(&self) -> Timestamp {
        self.now
    }

    #[inline]
    pub(crate) fn new(now: Timestamp) -> Self {
        Self {
            now,
            verdict: Verdict::Allowed,
            evicted: 0,
            limits: Statuses::new(),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, limit: LimitStatus) {
        let is_graver = limit.verdict as u8 > self.verdict as u8;
        if is_graver && !limit.shadow {
            self.verdict = limit.verdict;
        }
        self.limits.push(limit);
    }
}
