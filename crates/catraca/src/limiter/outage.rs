//! What a check answers when its store fails.

use catraca_core::__private::Level;

use super::counters::Mode;
use super::{Inner, OnStoreFailure};
use crate::observer::Attributes;
use crate::{
    Charge, Clock, Decision, Error, Event, EventKind, LimitStatus, Observer, StoreError,
    SystemClock, Verdict,
};

impl Inner {
    pub(super) async fn decide_without_store(
        &self,
        charges: &[Charge<'_>],
        error: StoreError,
        caller: Option<&dyn Attributes>,
    ) -> Result<Decision, Error> {
        self.observers
            .observe(&Event::new(EventKind::StoreFailed, None, caller).with_error(&error));
        let closed = charges
            .iter()
            .any(|charge| charge.limit.failure_mode() == OnStoreFailure::Closed);
        let enforced = charges.iter().any(|charge| !charge.limit.is_shadow());
        if closed || enforced && !error.kind().is_outage() {
            return Err(error.into());
        }

        let is_local = |charge: &Charge<'_>| {
            matches!(charge.limit.failure_mode(), OnStoreFailure::Local { .. })
        };
        let local: Vec<_> = charges.iter().copied().filter(is_local).collect();
        let decided = match &self.fallback {
            _ if local.is_empty() => Decision::of(SystemClock.now(), []),
            Some(fallback) => fallback.decide(&local, Mode::Spend).await?,
            None => {
                return Err(Error::invalid(
                    "a limit falls back to a local store, but none was given: call `fallback`",
                ));
            }
        };

        let (now, mut decided) = (decided.decided_at(), decided.limits().iter().copied());
        let limits = charges.iter().map(|charge| {
            let status = if is_local(charge) {
                decided.next()
            } else {
                None
            };
            let kind = if status.is_some() {
                EventKind::FellBack
            } else {
                EventKind::FailedOpen
            };
            self.observers
                .observe(&Event::new(kind, Some(charge.limit.name()), caller).with_error(&error));
            status.unwrap_or_else(|| {
                let demand = charge.ask(charge.limit.rate_at(now).0).demand;
                // No store is needed to know that a cost is above the limit.
                let verdict = if demand.cost > demand.rate.limit() {
                    Verdict::NeverFits
                } else {
                    Verdict::Unchecked
                };
                LimitStatus::new(&demand, verdict, Level::default(), None)
            })
        });
        Ok(Decision::of(now, limits))
    }
}
