mod builder;
mod check;
mod counters;
mod denials;
mod limit;
mod outage;
mod quota;
mod receipt;
mod schedule;

use std::fmt;
use std::sync::Arc;

use catraca_core::__private::CounterAction;

pub use self::builder::LimiterBuilder;
use self::check::Check;
use self::counters::{Counters, Mode};
pub use self::limit::{Charge, Limit, OnStoreFailure};
use self::outage::{Decider, Deciders};
pub use self::quota::Quota;
use self::receipt::Item;
pub use self::receipt::Receipt;
use crate::observer::{Attributes, Observers};
use crate::{Decision, Error, Event, EventKind, LimitStatus, Observer, Store, Timestamp, Verdict};

/// The most limits in one check.
#[doc(hidden)]
pub const MAX_LIMITS: usize = 16;
/// The most bytes in all parts of a subject.
#[doc(hidden)]
pub const MAX_SUBJECT_BYTES: usize = 8192;

/// Decides limits on a store. Clones share everything.
///
/// ```
/// use catraca_store_memory::{Limit, Limiter, MemoryStore, Quota};
///
/// # #[tokio::main] async fn main() -> Result<(), catraca::Error> {
/// let limiter = Limiter::new(MemoryStore::new());
/// let per_user = Limit::new("user", Quota::per_minute(1))?;
/// let overall = Limit::new("overall", Quota::per_minute(10))?;
///
/// let both = [per_user.of("u1"), overall.of(())];
/// assert!(limiter.check(both).await?.is_allowed());
///
/// // The refusal spends nothing of the overall limit.
/// let refused = limiter.check(both).await?;
/// assert!(refused.retry_after().is_some());
/// assert_eq!(refused.limits()[1].remaining(), 9);
/// # Ok(()) }
/// ```
///
/// Every method takes one [`Charge`] or up to 16, and fails with [`Error::Invalid`] if there are more, if two name one
/// counter, or if a subject is above 8,192 bytes.
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    counters: Counters,
    fallback: Option<Counters>,
    observers: Observers,
}

impl Limiter {
    /// A limiter with the default settings.
    pub fn new(store: impl Store) -> Self {
        Self::builder(store).finish()
    }

    /// A limiter with other settings.
    pub fn builder(store: impl Store) -> LimiterBuilder {
        LimiterBuilder::new(Box::new(store))
    }

    /// Spends all the charges, or none.
    ///
    /// # Errors
    ///
    /// The store is overloaded or unreadable, or it is down and a limit [fails closed](OnStoreFailure).
    #[inline(always)]
    pub fn check<'a>(
        &self,
        charges: impl AsRef<[Charge<'a>]>,
    ) -> impl Future<Output = Result<Decision, Error>> {
        Check::new(self, charges, async |limiter: &Self, charges| {
            limiter.check_later(charges.as_ref(), None).await
        })
    }

    /// Like [`check`](Self::check), with a receipt for whatever was charged.
    ///
    /// ```
    /// # use catraca_store_memory::{Limit, Limiter, MemoryStore, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), catraca::Error> {
    /// # let limiter = Limiter::new(MemoryStore::new());
    /// let failures = Limit::new("login", Quota::per_hour(5))?;
    /// let (decision, receipt) = limiter.check_with_receipt(failures.of("u1")).await?;
    /// # let password_is_right = true;
    /// if decision.is_allowed() && password_is_right {
    ///     limiter.refund(receipt).await?;
    /// }
    /// assert_eq!(limiter.peek(failures.of("u1")).await?.limits()[0].remaining(), 5);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`check`](Self::check).
    pub async fn check_with_receipt<'a>(
        &self,
        charges: impl AsRef<[Charge<'a>]>,
    ) -> Result<(Decision, Receipt), Error> {
        self.check_for(charges.as_ref(), None).await
    }

    /// Waits until the charges fit, and spends them. Waiters are not served in order.
    ///
    /// # Errors
    ///
    /// [`Error::NeverFits`] at once for a cost above its limit, and else as for [`check`](Self::check).
    pub async fn wait<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<(), Error> {
        loop {
            let decision = self.check(charges.as_ref()).await?;
            match decision.retry_after() {
                Some(wait) => tokio::time::sleep(wait).await,
                None if decision.is_allowed() => return Ok(()),
                None => return Err(Error::NeverFits),
            }
        }
    }

    /// Says whether the charges would fit, and what is left without them. It spends nothing.
    ///
    /// # Errors
    ///
    /// The store failed. A peek never fails open.
    pub async fn peek<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<Decision, Error> {
        Ok(self
            .0
            .counters
            .decide(validate(charges.as_ref())?, Mode::Peek)
            .await?)
    }

    /// Forgets what these subjects have spent, and voids their receipts.
    ///
    /// # Errors
    ///
    /// The store failed.
    pub async fn reset<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<(), Error> {
        let charges = validate(charges.as_ref())?;
        if let Some(fallback) = &self.0.fallback {
            fallback.adjust(charges, CounterAction::Reset).await?;
        }
        Ok(self
            .0
            .counters
            .adjust(charges, CounterAction::Reset)
            .await?)
    }

    /// Gives back what the receipt's check charged, or less, and never more. Under GCRA only the latest charge can
    /// come back.
    ///
    /// # Errors
    ///
    /// The store failed, and the charge may stand.
    pub async fn refund(&self, receipt: Receipt) -> Result<(), Error> {
        self.give_back(&receipt, false).await.map(drop)
    }

    /// With `peek`, also says where that leaves the receipt's limits.
    async fn give_back(
        &self,
        receipt: &Receipt,
        peek: bool,
    ) -> Result<Vec<(Limit, LimitStatus, Timestamp)>, Error> {
        let stores = [
            (Decider::Fallback, self.0.fallback.as_ref()),
            (Decider::Store, Some(&self.0.counters)),
        ];
        let mut left = Vec::new();
        for (decider, counters) in stores {
            let items: Vec<&Item> = receipt
                .items
                .iter()
                .filter(|item| item.decider == decider)
                .collect();
            let Some(counters) = counters.filter(|_| !items.is_empty()) else {
                continue;
            };
            let subjects: Vec<Vec<&str>> = items
                .iter()
                .map(|item| item.subject.iter().map(String::as_str).collect())
                .collect();
            let charges: Vec<_> = items
                .iter()
                .zip(&subjects)
                .map(|(item, subject)| item.limit.of(&subject[..]).cost(item.cost))
                .collect();

            let refund = CounterAction::Refund(items.iter().map(|item| item.stamp).collect());
            counters
                .adjust(&charges, refund)
                .await
                .inspect_err(|error| {
                    let event = Event::new(EventKind::StoreFailed, None, None);
                    self.0.observers.observe(&event.with_error(error));
                })?;
            if peek {
                let decision = counters.decide(&charges, Mode::Peek).await?;
                for (item, status) in items.iter().zip(decision.limits()) {
                    left.push((item.limit.clone(), *status, decision.decided_at()));
                }
            }
        }
        Ok(left)
    }
}

/// The two halves of a check, with the caller that events name. Not part of the API.
#[doc(hidden)]
impl Limiter {
    /// Tries the store before any timer, breaker or cache. `None` means that nothing was done.
    #[inline(always)]
    pub fn check_now(
        &self,
        charges: &[Charge<'_>],
        caller: Option<&dyn Attributes>,
    ) -> Option<Decision> {
        self.check_unobserved_now(charges)
            .or_else(|| self.check_and_report_now(charges, caller))
    }

    #[inline(always)]
    fn check_unobserved_now(&self, charges: &[Charge<'_>]) -> Option<Decision> {
        match charges {
            [charge] if self.0.observers.is_empty() => self.check_one_now(charge),
            _ => None,
        }
    }

    #[inline(always)]
    fn check_one_now(&self, charge: &Charge<'_>) -> Option<Decision> {
        let ask = charge.ask(
            charge
                .limit
                .steady_rate()
                .filter(|_| charge.subject_bytes() <= MAX_SUBJECT_BYTES)?,
        );
        let mut status = LimitStatus::unchecked(&ask.charge);
        let now = self
            .0
            .counters
            .breaker
            .store
            .check_one_now(&ask, &mut status)?;
        Some(Decision::of_one(now, &ask.charge, &status))
    }

    fn check_and_report_now(
        &self,
        charges: &[Charge<'_>],
        caller: Option<&dyn Attributes>,
    ) -> Option<Decision> {
        let one = if let [charge] = charges {
            self.check_one_now(charge)
        } else {
            None
        };
        let decision = one.or_else(|| self.0.counters.check_now(validate(charges).ok()?))?;
        self.report(charges, &decision, caller);
        Some(decision)
    }

    pub async fn check_later(
        &self,
        charges: &[Charge<'_>],
        caller: Option<&dyn Attributes>,
    ) -> Result<Decision, Error> {
        Ok(self.ask_stores(charges, caller).await?.0)
    }

    /// Also says who decided each limit, unless the store decided all.
    async fn ask_stores(
        &self,
        charges: &[Charge<'_>],
        caller: Option<&dyn Attributes>,
    ) -> Result<(Decision, Deciders), Error> {
        let (decision, deciders) = match self
            .0
            .counters
            .decide(validate(charges)?, Mode::Spend)
            .await
        {
            Ok(decision) => (decision, Deciders::new()),
            Err(error) => Box::pin(self.0.decide_around(charges, error, caller)).await?,
        };
        self.report(charges, &decision, caller);
        Ok((decision, deciders))
    }

    pub async fn check_for(
        &self,
        charges: &[Charge<'_>],
        caller: Option<&dyn Attributes>,
    ) -> Result<(Decision, Receipt), Error> {
        let (decision, deciders) = match self.check_now(charges, caller) {
            Some(decision) => (decision, Deciders::new()),
            None => Box::pin(self.ask_stores(charges, caller)).await?,
        };
        let receipt = Receipt::new(charges, &decision, &deciders);
        Ok((decision, receipt))
    }

    /// The refusal that a check would get now, if the store can tell. It spends nothing.
    pub async fn foresee_refusal(
        &self,
        charges: &[Charge<'_>],
        caller: Option<&dyn Attributes>,
    ) -> Option<Decision> {
        // Checks that are decided at once pass the cache of denials by, so nothing would keep it true.
        let is_decided_at_once = self.0.counters.check_now(&[]).is_some();
        let mode = if is_decided_at_once {
            Mode::Peek
        } else {
            Mode::Foresee
        };
        let decision = self
            .0
            .counters
            .decide(validate(charges).ok()?, mode)
            .await
            .ok()?;
        if decision.is_allowed() {
            return None;
        }
        self.report(charges, &decision, caller);
        Some(decision)
    }

    pub async fn refund_and_peek(
        &self,
        receipt: Receipt,
    ) -> Result<Vec<(Limit, LimitStatus, Timestamp)>, Error> {
        self.give_back(&receipt, true).await
    }

    fn report(&self, charges: &[Charge<'_>], decision: &Decision, caller: Option<&dyn Attributes>) {
        if decision.evicted() > 0 {
            self.0
                .observers
                .observe(&Event::new(EventKind::Evicted, None, None));
        }
        for (charge, status) in charges.iter().zip(decision.limits()) {
            let kind = match status.verdict() {
                Verdict::Allowed if decision.is_allowed() => EventKind::Allowed,
                Verdict::Denied | Verdict::NeverFits if status.is_shadow() => {
                    EventKind::ShadowDenied
                }
                Verdict::Denied | Verdict::NeverFits => EventKind::Denied,
                _ => continue,
            };
            self.0
                .observers
                .observe(&Event::new(kind, Some(charge.limit.name()), caller).with_status(status));
        }
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").finish_non_exhaustive()
    }
}

fn validate<'c, 'a>(charges: &'c [Charge<'a>]) -> Result<&'c [Charge<'a>], Error> {
    if charges.len() > MAX_LIMITS {
        return Err(Error::invalid(format!(
            "a check takes at most {MAX_LIMITS} limits, not {}",
            charges.len()
        )));
    }
    for (index, charge) in charges.iter().enumerate() {
        let name = charge.limit.name();
        if charge.subject_bytes() > MAX_SUBJECT_BYTES {
            return Err(Error::invalid(format!(
                "the subject of limit {name:?} is above {MAX_SUBJECT_BYTES} bytes"
            )));
        }
        if charges[..index].iter().any(|other| {
            other.limit.name() == name && other.subject.parts() == charge.subject.parts()
        }) {
            return Err(Error::invalid(format!(
                "one check charges a subject of {name:?} twice: add the costs instead"
            )));
        }
    }
    Ok(charges)
}
