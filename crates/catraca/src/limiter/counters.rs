//! The counters of one store, reached with the rates that hold on that store's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use arrayvec::ArrayVec;
use catraca_core::__private::{CounterAction, Entry, NamedCharge, Reply, Request, Span};

use super::MAX_LIMITS;
use super::blocks::{has_blocks, with_blocks, without_blocks};
use super::dated::{across_change, next_change};
use super::denials::Denials;
use crate::breaker::{Breaker, NO_SCOPE};
use crate::error::{overloaded, wrong_reply};
use crate::{Charge, Clock, Decision, Store, StoreError, SystemClock, Timestamp, Verdict};

/// How often a call is repeated because the store's clock was outside its span.
const MAX_GUESSES: usize = 4;

/// Charges as a store takes them.
type Named<'a> = ArrayVec<NamedCharge<'a>, MAX_LIMITS>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Spend,
    /// A peek that shares the cache of denials with the check that will follow it.
    Foresee,
    Peek,
}

pub(super) struct Counters {
    breaker: Arc<Breaker>,
    clock: Option<Arc<dyn Clock>>,
    /// How far the store's clock was last seen ahead of ours, in microseconds.
    skew: AtomicI64,
    denials: Option<Denials>,
    /// This is the fallback store, which gets only each limit's local share.
    is_local: bool,
    /// It needs no I/O, so no reply of its gets lost.
    pub answers_at_once: bool,
}

impl Counters {
    pub fn new(store: Box<dyn Store>, deadline: Duration, cache_denials: bool) -> Self {
        // Checks that are decided at once pass the cache by, so nothing would keep it true.
        let answers_at_once = store.check_now(&[], Span::ALWAYS).is_some();
        Self {
            clock: store.injected_clock(),
            breaker: Breaker::new(store, deadline),
            skew: 0.into(),
            denials: (cache_denials && !answers_at_once).then(Denials::new),
            is_local: false,
            answers_at_once,
        }
    }

    pub fn fallback(store: Box<dyn Store>, deadline: Duration) -> Self {
        Self {
            is_local: true,
            ..Self::new(store, deadline, false)
        }
    }

    /// Decides without I/O, if the store can, no limit blocks, and no dated change bears on the wait.
    #[inline(always)]
    pub fn check_now(&self, charges: &[Charge<'_>]) -> Option<Decision> {
        if has_blocks(charges) {
            return None;
        }
        let mut named = Named::new();
        let valid = self.name(charges, None, &mut named);
        let decision = self.breaker.store.check_now(&named, valid)?;
        let is_final = decision.is_allowed()
            || next_change(charges, &decision, decision.decided_at()).is_none();
        is_final.then_some(decision)
    }

    pub async fn decide(&self, charges: &[Charge<'_>], mode: Mode) -> Result<Decision, StoreError> {
        // A cached denial or an open breaker answers without waiting, and a loop of those would starve the store's task.
        tokio::task::coop::consume_budget().await;
        let may_cache = mode != Mode::Peek && !charges.iter().any(|it| it.limit.is_reserved());
        let Some(denials) = self.denials.as_ref().filter(|_| may_cache) else {
            return self.ask_across_changes(charges, mode).await;
        };

        let key = denials.key(&self.named(charges));
        let injected_now = self.clock.as_ref().map(|clock| clock.now());
        if let Some(denial) = denials.get(key, injected_now) {
            return Ok(denial);
        }

        let decision = self.ask_across_changes(charges, mode).await?;
        if decision.verdict() == Verdict::Denied {
            denials.insert(key, &decision);
        } else if decision.verdict() == Verdict::Allowed && mode == Mode::Spend {
            // A cached denial of another check may say that a limit which this one used up still has room.
            for (charge, status) in charges.iter().zip(decision.limits()) {
                if !status.retry_after().is_zero() {
                    denials.invalidate(&self.named(&[*charge]));
                }
            }
        }
        Ok(decision)
    }

    /// Settles without I/O, if the store can.
    pub fn settle_now(&self, charges: &[Charge<'_>], entries: &[Entry]) -> Option<Decision> {
        if !self.answers_at_once {
            return None;
        }
        let mut named = Named::new();
        let valid = self.name(charges, None, &mut named);
        let settle = CounterAction::Settle {
            valid,
            entries: entries.to_vec(),
        };
        self.breaker.store.settle_now(&named, &settle)
    }

    pub async fn settle(
        &self,
        charges: &[Charge<'_>],
        entries: &[Entry],
    ) -> Result<Decision, StoreError> {
        let settle = |valid| CounterAction::Settle {
            valid,
            entries: entries.to_vec(),
        };
        let result = self.ask(charges, None, settle).await;
        if let Some(denials) = &self.denials {
            denials.invalidate(&self.named(charges));
        }
        result
    }

    /// Resets or refunds.
    pub async fn adjust(
        &self,
        charges: &[Charge<'_>],
        action: CounterAction,
    ) -> Result<(), StoreError> {
        let named = self.named(charges);
        let result = self.call(&named, &action).await;
        if let Some(denials) = &self.denials {
            denials.invalidate(&named);
        }
        result.map(drop)
    }

    async fn ask_across_changes(
        &self,
        charges: &[Charge<'_>],
        mode: Mode,
    ) -> Result<Decision, StoreError> {
        let action = |valid| match mode {
            Mode::Spend => CounterAction::Check { valid },
            Mode::Foresee | Mode::Peek => CounterAction::Peek {
                valid,
                as_of: Timestamp::default(),
            },
        };
        let mut decision = self.ask_with_blocks(charges, None, action).await?;
        let mut seen = decision.decided_at();
        while let Some(change) = next_change(charges, &decision, seen) {
            let peek = |valid| CounterAction::Peek {
                valid,
                as_of: change,
            };
            let then = self.ask_with_blocks(charges, Some(change), peek).await?;
            decision = across_change(charges, &decision, change, &then);
            seen = change;
        }
        Ok(decision)
    }

    async fn ask_with_blocks(
        &self,
        charges: &[Charge<'_>],
        now: Option<Timestamp>,
        action: impl Fn(Span) -> CounterAction,
    ) -> Result<Decision, StoreError> {
        let with_blocks = has_blocks(charges).then(|| with_blocks(charges));
        let answer = self
            .ask(with_blocks.as_deref().unwrap_or(charges), now, action)
            .await;
        match with_blocks {
            Some(_) => without_blocks(charges, answer),
            None => answer,
        }
    }

    /// The store refuses rates that were chosen by a wrong guess at its time, and tells the time.
    async fn ask(
        &self,
        charges: &[Charge<'_>],
        mut now: Option<Timestamp>,
        action: impl Fn(Span) -> CounterAction,
    ) -> Result<Decision, StoreError> {
        for _ in 0..MAX_GUESSES {
            let mut named = Named::new();
            let valid = self.name(charges, now, &mut named);
            match self.call(&named, &action(valid)).await? {
                Reply::Decided(decision) => return Ok(decision),
                Reply::Outside(theirs) => {
                    self.note_time(theirs);
                    now = Some(theirs);
                }
                _ => return Err(wrong_reply()),
            }
        }
        Err(overloaded(
            "the store's clock keeps jumping across a quota's boundary",
        ))
    }

    pub async fn call(
        &self,
        named: &[NamedCharge<'_>],
        action: &CounterAction,
    ) -> Result<Reply, StoreError> {
        let request = Request::Counters(named, action);
        self.breaker.call(request, NO_SCOPE).await
    }

    /// Gives each charge the rate that holds at `now`, or else by a guess, and returns the span in which all of them hold.
    #[inline(always)]
    fn name<'a>(
        &self,
        charges: &'a [Charge<'_>],
        mut now: Option<Timestamp>,
        named: &mut Named<'a>,
    ) -> Span {
        let mut valid = Span::ALWAYS;
        for charge in charges {
            if let Some(rate) = charge.limit.steady_rate()
                && !self.is_local
            {
                named.push(charge.named(rate));
                continue;
            }

            let now = *now.get_or_insert_with(|| self.guess_time());
            let (mut rate, span) = charge.limit.rate_at(now);
            valid = valid.intersect(span);
            if self.is_local {
                rate = charge.limit.local_share(rate);
            }
            named.push(charge.named(rate));
        }
        valid
    }

    fn named<'a>(&self, charges: &'a [Charge<'_>]) -> Named<'a> {
        let mut named = Named::new();
        self.name(charges, None, &mut named);
        named
    }

    fn guess_time(&self) -> Timestamp {
        if let Some(clock) = &self.clock {
            return clock.now();
        }
        let ours = SystemClock.now().as_unix_micros();
        Timestamp::from_unix_micros(ours.saturating_add_signed(self.skew.load(Relaxed)))
    }

    fn note_time(&self, theirs: Timestamp) {
        let ours = SystemClock.now().as_unix_micros() as i64;
        let skew = theirs.as_unix_micros() as i64 - ours;
        self.skew.store(skew, Relaxed);
    }
}
