//! The store that decides limits while the real one is down, unless the application gives its own.

use std::sync::Arc;

use catraca_core::__private::{CounterAction, NamedCharge, OpRequest, Span};
use catraca_core::{Op, Outcome, async_trait};

use super::counter_table::CounterTable;
use crate::error::wrong_reply;
use crate::{Clock, Decision, Store, StoreError, SystemClock};

const MAX_COUNTERS: usize = 100_000;

/// Counters in this process's memory. It needs no sweeper thread, because a full table evicts its
/// expired counters.
pub(super) struct FallbackStore {
    table: CounterTable,
    injected_clock: Option<Arc<dyn Clock>>,
}

impl FallbackStore {
    pub fn new(injected_clock: Option<Arc<dyn Clock>>) -> Self {
        Self {
            table: CounterTable::new(MAX_COUNTERS),
            injected_clock,
        }
    }

    fn clock(&self) -> &dyn Clock {
        self.injected_clock.as_deref().unwrap_or(&SystemClock)
    }
}

#[async_trait]
impl Store for FallbackStore {
    async fn execute(&self, op: &Op<'_>) -> Result<Outcome, StoreError> {
        let OpRequest::Counters(charges, action) = op.request() else {
            return Err(wrong_reply());
        };
        self.table.apply(charges, action, self.clock()).map(Outcome)
    }

    fn kind_for_metrics(&self) -> &'static str {
        "memory"
    }

    fn injected_clock(&self) -> Option<Arc<dyn Clock>> {
        self.injected_clock.clone()
    }

    fn keeps_deadlines(&self) -> bool {
        true
    }

    fn check_now(&self, charges: &[NamedCharge<'_>], valid: Span) -> Option<Decision> {
        self.settle_now(charges, &CounterAction::Check { valid })
    }

    fn settle_now(&self, charges: &[NamedCharge<'_>], settle: &CounterAction) -> Option<Decision> {
        self.table.decide(charges, settle, self.clock())
    }
}
