//! A check as a gate makes it, in steps: it is decided, at once if the store can, and then reported
//! with the request's own attributes.

use std::sync::Arc;
use std::time::Duration;

use super::Limiter;
use super::check::validate;
use super::counters::Mode;
use super::receipt::{Receipt, receipt_of};
use super::reservation::Reservation;
use crate::observer::{Attributes, SyncAttributes};
use crate::{Charge, Decision, Error, Limit};

/// The limits of one request that are decided together.
#[derive(Clone, Copy, Debug)]
pub struct StageCheck<'a> {
    /// The limiter that decides them.
    pub limiter: &'a Limiter,
    /// What the request will spend.
    pub charges: &'a [Charge<'a>],
    /// It keeps the charges that need settling.
    pub reservation: Option<&'a Arc<Reservation>>,
}

impl StageCheck<'_> {
    /// `None` if the store needs I/O. Then nothing was spent.
    #[inline]
    pub fn decide_now(&self) -> Option<Decision> {
        match self.reservation {
            Some(reservation) => reservation.add_now(self.charges),
            None => self.limiter.0.decide_now(self.charges),
        }
    }

    /// Events about a failure of the store name `caller`.
    pub async fn decide(&self, caller: SyncAttributes<'_>) -> Result<Decision, Error> {
        match self.reservation {
            Some(reservation) => reservation.add(self.charges).await,
            None => self.limiter.0.decide(self.charges, caller).await,
        }
    }

    /// The refusal that it would get now, if the store can tell. It spends nothing.
    pub async fn foresee_refusal(&self) -> Option<Decision> {
        let charges = validate(self.charges).ok()?;
        let foreseen = self.limiter.0.counters.decide(charges, Mode::Foresee).await;
        foreseen.ok().filter(|it| !it.is_allowed())
    }

    /// Whether it is worth trying in a combined operation. It is not if the cache of denials would refuse
    /// it, or if one of its counters is everyone's: all callers' holds would queue for that row.
    pub fn may_combine(&self) -> bool {
        let has_subjects = self.charges.iter().all(|it| !it.subject.parts().is_empty());
        has_subjects && !self.limiter.0.counters.has_cached_denial(self.charges)
    }

    /// Tells the observer what each limit has said.
    #[inline]
    pub fn report(&self, decision: &Decision, caller: Option<&dyn Attributes>, waited: Duration) {
        self.limiter
            .0
            .report(self.charges, decision, caller, waited);
    }

    /// For what `decision` has spent.
    pub fn receipt(&self, decision: &Decision) -> Receipt {
        receipt_of(self.charges, decision)
    }

    /// The limit of each charge.
    #[inline]
    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.charges.iter().map(|it| it.limit)
    }
}
