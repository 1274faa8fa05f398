//! Blocking a subject after its first refusal. The block is a cell beside the counter, and is decided in the same operation.

use std::sync::Arc;
use std::time::Duration;

use catraca_core::__private::{CellKind, CounterAction, Level, Span};

use super::store_time::TimedStore;
use crate::{Charge, Decision, Error, Limit, LimitStatus, Quota, StoreError, Timestamp, Verdict};

impl Limit {
    /// Its first refusal of a subject blocks that subject for `length`, and the wait says so. Refusals meanwhile neither lengthen nor
    /// shorten the block, and a reset ends it. A shadow limit starts none, nor does a cost that can never fit. Among the 16 limits of
    /// a check it counts as two.
    ///
    /// ```
    /// use std::time::Duration;
    /// use catraca::{Limit, Quota};
    ///
    /// let logins = Limit::new("login", Quota::per_minute(5))?.block_for(Duration::from_secs(900))?;
    /// # Ok::<(), catraca::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The limit is concurrent, or the length is zero or above 10 years.
    pub fn block_for(self, length: Duration) -> Result<Self, Error> {
        if self.is_concurrent() {
            return Err(Error::invalid("a concurrent limit starts no block"));
        }
        // With a unit, its cost of 0 needs one left.
        let mut block = Self::new(self.name(), Quota::new(1, length))?.unit("block")?;
        block.name = Arc::new(self.name.of_kind(CellKind::Block));
        Ok(Self {
            block: Some(Arc::new(block)),
            ..self
        })
    }

    pub(super) fn starting_no_block(&self) -> Self {
        Self {
            block: self
                .block
                .as_ref()
                .map(|it| Arc::new(it.starting_no_block())),
            may_block: false,
            ..self.clone()
        }
    }

    #[inline]
    pub(super) fn block(&self) -> Option<&Self> {
        self.block.as_deref().filter(|_| !self.shadow)
    }
}

#[inline]
pub(super) fn has_blocks(charges: &[Charge<'_>]) -> bool {
    charges.iter().any(|charge| charge.limit.block.is_some())
}

/// The limits of `charges` for a caller who will wait, and whose refusal is therefore no offence.
pub(super) fn patient_limits(charges: &[Charge<'_>]) -> Vec<Limit> {
    charges
        .iter()
        .map(|it| it.limit.starting_no_block())
        .collect()
}

/// Each of `charges` under the limit at its place.
pub(super) fn under<'a>(limits: &'a [Limit], charges: &[Charge<'a>]) -> Vec<Charge<'a>> {
    let pairs = limits.iter().zip(charges);
    pairs
        .map(|(limit, charge)| Charge { limit, ..*charge })
        .collect()
}

/// Asks `store` about each limit and its block, and answers for the two together.
pub(super) async fn ask_with_blocks(
    store: &TimedStore,
    charges: &[Charge<'_>],
    now: Option<Timestamp>,
    action: impl Fn(Span) -> CounterAction,
) -> Result<Decision, StoreError> {
    let with_blocks = has_blocks(charges).then(|| with_blocks(charges));
    let asked = with_blocks.as_deref().unwrap_or(charges);
    let answer = store.ask(asked, now, action).await;
    match with_blocks {
        Some(_) => without_blocks(charges, answer),
        None => answer,
    }
}

/// Each charge, followed by its block if it has one.
pub(super) fn with_blocks<'a>(charges: &[Charge<'a>]) -> Vec<Charge<'a>> {
    let mut all = Vec::new();
    for charge in charges {
        all.push(*charge);
        all.extend(charge.limit.block().map(|limit| Charge {
            limit,
            cost: 0,
            ..*charge
        }));
    }
    all
}

/// Turns the answer to [`with_blocks`] into one to `charges`.
fn without_blocks(
    charges: &[Charge<'_>],
    answer: Result<Decision, StoreError>,
) -> Result<Decision, StoreError> {
    let places = charges.iter().scan(0, |next, charge| {
        let place = *next;
        *next += 1 + usize::from(charge.limit.block().is_some());
        Some(place..*next)
    });
    match answer {
        Ok(decision) => {
            let cells = places.filter_map(|places| decision.limits().get(places));
            Ok(Decision::of(decision.decided_at(), cells.map(joined)))
        }
        Err(error) => {
            let cut_off = places
                .enumerate()
                .filter(|(_, places)| !error.spares(places.start));
            let cut_off: Vec<usize> = cut_off.map(|(place, _)| place).collect();
            Err(error.only_for(cut_off))
        }
    }
}

/// What a limit says, given its counter's status and any block's.
fn joined(statuses: &[LimitStatus]) -> LimitStatus {
    let [counter, block] = statuses else {
        return statuses[0];
    };
    if block.verdict() != Verdict::Denied || counter.verdict() == Verdict::NeverFits {
        return *counter;
    }

    let level = counter.level();
    let end = block.level().retry;
    let next_unit = if level.remaining > 0 {
        end
    } else {
        level.next_unit.max(end)
    };
    counter.revised(
        Verdict::Denied,
        Level {
            remaining: 0,
            used: level.used,
            retry: level.retry.max(end),
            next_unit,
            full: level.full.max(end),
        },
    )
}
