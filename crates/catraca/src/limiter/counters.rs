//! The counters of one store, reached with the rates that hold on that store's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use catraca_core::__private::{
    CounterAction, Level, NamedCharge, Rate, Reply, Request, Span, micros,
};
use smallvec::SmallVec;

use super::denials::Denials;
use super::{MAX_LIMITS, OnStoreFailure};
use crate::breaker::{Breaker, NO_SCOPE};
use crate::error::{overloaded, wrong_reply};
use crate::{Charge, Clock, Decision, Store, StoreError, SystemClock, Timestamp, Verdict};

type Asks<'a, const N: usize> = SmallVec<[NamedCharge<'a>; N]>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Spend,
    /// A peek that shares the cache of denials with the check that will follow it.
    Foresee,
    Peek,
}

pub(super) struct Counters {
    pub breaker: Arc<Breaker>,
    clock: Option<Arc<dyn Clock>>,
    /// How far the store's clock was last seen ahead of ours, in microseconds.
    skew: AtomicI64,
    denials: Option<Denials>,
    /// This is the fallback store, which gets only each limit's local share.
    local: bool,
}

impl Counters {
    pub fn new(
        store: Box<dyn Store>,
        deadline: Duration,
        cache_denials: bool,
        local: bool,
    ) -> Self {
        let (clock, denials) = (store.injected_clock(), cache_denials.then(Denials::new));
        Self {
            breaker: Breaker::new(store, deadline),
            clock,
            skew: 0.into(),
            denials,
            local,
        }
    }

    /// A guess at the store's time. The store refuses rates that the guess got wrong, and tells the time.
    fn guess_now(&self) -> Timestamp {
        let ours = || {
            SystemClock
                .now()
                .as_unix_micros()
                .saturating_add_signed(self.skew.load(Relaxed))
        };
        self.clock
            .as_ref()
            .map_or_else(|| Timestamp::from_unix_micros(ours()), |clock| clock.now())
    }

    fn asks<'a, const N: usize>(
        &self,
        charges: &'a [Charge<'_>],
        mut now: Option<Timestamp>,
    ) -> (Asks<'a, N>, Span) {
        let (mut asks, mut valid) = (Asks::new(), Span::ALWAYS);
        for charge in charges {
            let rate = charge.limit.steady_rate().unwrap_or_else(|| {
                let (rate, span) = charge
                    .limit
                    .rate_at(*now.get_or_insert_with(|| self.guess_now()));
                valid = valid.intersect(span);
                rate
            });
            asks.push(charge.ask(match charge.limit.failure_mode() {
                OnStoreFailure::Local { percent } if self.local => share(rate, percent),
                _ => rate,
            }));
        }
        (asks, valid)
    }

    /// Decides without I/O, if the store can and no dated change bears on the wait.
    pub fn check_now(&self, charges: &[Charge<'_>]) -> Option<Decision> {
        let (asks, valid) = self.asks::<MAX_LIMITS>(charges, None);
        self.breaker
            .store
            .check_now(&asks, valid)
            .filter(|it| next_change(charges, it, it.decided_at()).is_none())
    }

    pub async fn decide(&self, charges: &[Charge<'_>], mode: Mode) -> Result<Decision, StoreError> {
        // A cached denial or an open breaker answers without waiting, and a loop of those would starve the store's task.
        tokio::task::coop::consume_budget().await;
        let cache = self.denials.as_ref().filter(|_| mode != Mode::Peek);
        let cache = cache.map(|denials| (denials, denials.key(&self.asks::<4>(charges, None).0)));
        let injected_now = || self.clock.as_ref().map(|clock| clock.now());
        if let Some(denial) = cache.and_then(|(denials, key)| denials.get(key, injected_now())) {
            return Ok(denial);
        }

        let mut decision = self.ask_store(charges, mode, None).await?;
        let mut seen = decision.decided_at();
        while let Some(change) = next_change(charges, &decision, seen) {
            let then = self.ask_store(charges, Mode::Peek, Some(change)).await?;
            (decision, seen) = (across_change(charges, &decision, change, &then), change);
        }
        match (cache, decision.verdict()) {
            (Some((denials, key)), Verdict::Denied) => denials.insert(key, &decision),
            // A cached denial of another check may say that a limit which this one used up still has room.
            (Some((denials, _)), Verdict::Allowed) if mode == Mode::Spend => {
                let used_up = charges
                    .iter()
                    .zip(decision.limits())
                    .filter(|(_, it)| !it.retry_after().is_zero());
                used_up.for_each(|(charge, _)| {
                    denials.invalidate(&self.asks::<1>(&[*charge], None).0);
                });
            }
            _ => {}
        }
        Ok(decision)
    }

    async fn ask_store(
        &self,
        charges: &[Charge<'_>],
        mode: Mode,
        as_of: Option<Timestamp>,
    ) -> Result<Decision, StoreError> {
        let mut now = as_of;
        for _ in 0..4 {
            let (asks, valid) = self.asks::<4>(charges, now);
            let action = match mode {
                Mode::Spend => CounterAction::Check { valid },
                Mode::Foresee | Mode::Peek => CounterAction::Peek {
                    valid,
                    as_of: as_of.unwrap_or_default(),
                },
            };
            match self
                .breaker
                .call(Request::Counters(&asks, &action), NO_SCOPE)
                .await?
            {
                Reply::Decided(decision) => return Ok(decision),
                Reply::Outside(theirs) => {
                    self.skew.store(
                        theirs.as_unix_micros() as i64 - SystemClock.now().as_unix_micros() as i64,
                        Relaxed,
                    );
                    now = Some(theirs);
                }
                _ => return Err(wrong_reply()),
            }
        }
        Err(overloaded(
            "the store's clock keeps jumping across a quota's boundary",
        ))
    }

    /// Resets or refunds.
    pub async fn adjust(
        &self,
        charges: &[Charge<'_>],
        action: CounterAction,
    ) -> Result<(), StoreError> {
        let (asks, _) = self.asks::<4>(charges, None);
        let result = self
            .breaker
            .call(Request::Counters(&asks, &action), NO_SCOPE)
            .await;
        self.denials
            .iter()
            .for_each(|denials| denials.invalidate(&asks));
        result.map(drop)
    }
}

/// The first dated change after `seen` that comes before a refused caller would be back. Callers round a wait up to
/// whole seconds, hence the margin.
fn next_change(charges: &[Charge<'_>], decision: &Decision, seen: Timestamp) -> Option<Timestamp> {
    if decision.is_allowed() {
        return None;
    }
    let back = decision.retry_after().map_or(Timestamp::MAX, |wait| {
        decision.decided_at() + wait + Duration::from_secs(1)
    });
    charges
        .iter()
        .filter_map(|charge| charge.limit.changes_at())
        .filter(|time| seen < *time && *time <= back)
        .min()
}

/// Corrects the waits of the limits that change at `change`, given what they will say `then`.
fn across_change(
    charges: &[Charge<'_>],
    decision: &Decision,
    change: Timestamp,
    then: &Decision,
) -> Decision {
    let until_change = micros(change.since(decision.decided_at()));
    let limits = charges
        .iter()
        .zip(decision.limits())
        .zip(then.limits())
        .map(|((charge, now), then)| {
            let waiting = if now.verdict() == Verdict::Allowed {
                Verdict::Allowed
            } else {
                Verdict::Denied
            };
            let (verdict, retry) = match (now.verdict(), then.verdict()) {
                _ if charge.limit.changes_at() != Some(change) => return *now,
                (_, Verdict::NeverFits) => (Verdict::NeverFits, 0),
                (_, Verdict::Denied) => (waiting, until_change + then.level().retry),
                (Verdict::NeverFits, _) => (waiting, until_change),
                _ => (waiting, until_change.min(now.level().retry)),
            };
            now.revised(
                verdict,
                Level {
                    retry,
                    ..now.level()
                },
            )
        });
    Decision::of(decision.decided_at(), limits)
}

fn share(rate: Rate, percent: u8) -> Rate {
    let percent = u64::from(percent.clamp(1, 100));
    let part = |limit: u64| (limit * percent).div_ceil(100);
    match rate {
        Rate::Sliding { limit, window } => Rate::Sliding {
            limit: part(limit),
            window,
        },
        Rate::Fixed { limit, window } => Rate::Fixed {
            limit: part(limit),
            window,
        },
        Rate::Calendar { limit, start, end } => Rate::Calendar {
            limit: part(limit),
            start,
            end,
        },
        Rate::Gcra { burst, interval } => {
            let longest = catraca_core::__private::MAX_DEBT_NANOS / part(burst).max(1);
            Rate::Gcra {
                burst: part(burst),
                interval: (interval * 100).div_ceil(percent).min(longest),
            }
        }
    }
}
