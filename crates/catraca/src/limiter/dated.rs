//! Corrects the wait of a refused caller whose quota is scheduled to change before they would retry.

use std::time::Duration;

use catraca_core::__private::{CounterAction, Level, Span, micros};

use super::companions::ask_with_companions;
use super::store_time::TimedStore;
use crate::{Charge, Decision, LimitStatus, StoreError, Timestamp, Verdict};

/// Asks `store`, and then peeks ahead at each quota change that comes before the caller would retry.
pub(super) async fn ask_across_changes(
    store: &TimedStore,
    charges: &[Charge<'_>],
    action: impl Fn(Span) -> CounterAction,
) -> Result<Decision, StoreError> {
    let mut decision = ask_with_companions(store, charges, None, action).await?;
    let mut seen = decision.decided_at();
    while let Some(change) = next_change(charges, &decision, seen) {
        let peek = |valid| CounterAction::Peek {
            valid,
            as_of: change,
        };
        let then = ask_with_companions(store, charges, Some(change), peek).await?;
        decision = across_change(charges, &decision, change, &then);
        seen = change;
    }
    Ok(decision)
}

/// The first scheduled quota change after `seen` that comes before a refused caller would retry.
pub(super) fn next_change(
    charges: &[Charge<'_>],
    decision: &Decision,
    seen: Timestamp,
) -> Option<Timestamp> {
    if decision.is_allowed() {
        return None;
    }
    let back = match decision.retry_after() {
        // Callers round a wait up to whole seconds.
        Some(wait) => decision.decided_at() + wait + Duration::from_secs(1),
        None => Timestamp::MAX,
    };
    let changes = charges.iter().filter_map(|it| it.limit.changes_at());
    changes.filter(|time| seen < *time && *time <= back).min()
}

/// Corrects the waits of the limits that change at `change`. `then` is the decision as of that time.
fn across_change(
    charges: &[Charge<'_>],
    decision: &Decision,
    change: Timestamp,
    then: &Decision,
) -> Decision {
    let until_change = micros(change.since(decision.decided_at()));
    let mut limits = decision.limits().to_vec();
    for (place, charge) in charges.iter().enumerate() {
        if charge.limit.changes_at() == Some(change) {
            limits[place] = corrected(&limits[place], &then.limits()[place], until_change);
        }
    }
    Decision::of(decision.decided_at(), limits)
}

fn corrected(now: &LimitStatus, then: &LimitStatus, until_change: u64) -> LimitStatus {
    let waiting = match now.verdict() {
        Verdict::Allowed => Verdict::Allowed,
        _ => Verdict::Denied,
    };
    let (verdict, retry) = match (now.verdict(), then.verdict()) {
        (_, Verdict::NeverFits) => (Verdict::NeverFits, 0),
        (_, Verdict::Denied) => (waiting, until_change + then.level().retry),
        (Verdict::NeverFits, _) => (waiting, until_change),
        _ => (waiting, until_change.min(now.level().retry)),
    };
    let level = Level {
        retry,
        ..now.level()
    };
    now.revised(verdict, level)
}
