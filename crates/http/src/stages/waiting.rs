//! Decides a stage's limits for a request that may wait for capacity.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use catraca::__private::{Shares, StageCheck, WaitingCheck};
use catraca::Decision;
use foldhash::quality::RandomState;

use crate::refusal::Refusal;
use crate::request::facts::RequestFacts;

/// Caps how many requests may wait at once, and divides that capacity between callers.
pub(crate) struct WaitBudget {
    shares: Arc<Shares>,
    hasher: RandomState,
}

impl WaitBudget {
    pub fn new(count: usize) -> Self {
        Self {
            shares: Arc::new(Shares::new(count)),
            hasher: RandomState::default(),
        }
    }

    /// Returns the final decision, and the time waited for it.
    pub async fn wait(
        &self,
        check: StageCheck<'_>,
        facts: &RequestFacts,
        max_waits: &[Duration],
    ) -> Result<(Decision, Duration), Refusal> {
        let waiter = WaitingCheck {
            check,
            max_waits,
            caller: Some(facts),
            budget: (&self.shares, self.hasher.hash_one(facts.sender())),
        };
        Ok(waiter.decide().await?)
    }
}
