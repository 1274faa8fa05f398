//! Tells that a subject has used a share of its quota, once across all processes.
//!
//! A counter beside the tally holds the highest share that was announced in the period, in percent. To announce a share is to
//! charge the difference under a limit of that share, which only one process can do.

use std::sync::Arc;

use catraca_core::__private::{CounterAction, CounterCharge, NamedCharge, Rate, Reply, Span};

use super::owned::OwnedCharge;
use crate::limiter::limit::Warnings;
use crate::observer::Attributes;
use crate::{Event, EventKind, LimitStatus, Limiter, Observer, StoreError, Timestamp};

/// Shares that a settlement has found reached, and not announced.
pub(super) struct Warning {
    tally: OwnedCharge,
    warnings: Arc<Warnings>,
    status: LimitStatus,
    at: Timestamp,
    announced: u64,
    shares: Vec<u8>,
}

impl Warning {
    pub fn due(
        tally: OwnedCharge,
        status: &LimitStatus,
        announced: &LimitStatus,
        at: Timestamp,
    ) -> Option<Self> {
        let is_due = |share: &u8| {
            let share = u64::from(*share);
            share > announced.used()
                && status.used() > 0
                && status.used() * 100 >= status.limit() * share
        };
        let warnings = tally.limit.warnings.clone()?;
        let shares: Vec<u8> = warnings.shares.iter().copied().filter(is_due).collect();
        (!shares.is_empty()).then(|| Self {
            tally,
            warnings,
            status: *status,
            at,
            announced: announced.used(),
            shares,
        })
    }

    pub async fn announce(
        &self,
        limiter: &Limiter,
        caller: Option<&dyn Attributes>,
    ) -> Result<(), StoreError> {
        let mut announced = self.announced;
        for &share in &self.shares {
            while announced < share.into() {
                let Some(status) = self.raise(limiter, announced, share.into()).await? else {
                    return Ok(());
                };
                if status.stamp().is_none() {
                    // Another process was first.
                    announced = status.used();
                    continue;
                }
                announced = share.into();
                let event = Event::new(
                    EventKind::QuotaWarning,
                    Some(self.tally.limit.name()),
                    caller,
                );
                let event = event.with_status(&self.status).with_percent(share);
                limiter
                    .0
                    .observers
                    .observe(&event.with_subject(&self.tally.subject));
            }
        }
        Ok(())
    }

    /// `None` if the period has ended.
    async fn raise(
        &self,
        limiter: &Limiter,
        from: u64,
        to: u64,
    ) -> Result<Option<LimitStatus>, StoreError> {
        let (rate, _) = self.tally.limit.rate_at(self.at);
        let period = rate.period(self.at.as_unix_micros());
        let rate = Rate::Calendar {
            limit: to,
            start: period.start,
            end: period.end,
        };
        let valid = Span {
            from: period.start,
            until: period.end,
        };

        let subject: Vec<&str> = self.tally.subject.iter().map(String::as_str).collect();
        let named = [NamedCharge {
            rule: &self.warnings.announced,
            subject: &subject,
            charge: CounterCharge::new(rate, to - from),
        }];
        let check = CounterAction::Check { valid };
        match limiter.0.counters.store.call(&named, &check).await? {
            Reply::Decided(decision) => Ok(decision.limits().first().copied()),
            _ => Ok(None),
        }
    }
}
