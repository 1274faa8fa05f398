//! Keeps a slot for as long as its work runs.

use catraca_core::__private::Entry;
use tokio::time::sleep;

use super::line::{Lent, OwnedCharge};
use crate::limiter::counters::{Counters, Mode};
use crate::{Event, EventKind, Limiter, Observer, StoreError, Timestamp};

/// Never ends: it is aborted when the slot is released.
pub(super) async fn keep(limiter: Limiter, slot: OwnedCharge, is_local: bool) {
    let lease = slot.limit.rate_at(Timestamp::default()).0.window();
    let mut pause = lease / 3;
    loop {
        sleep(pause).await;
        // Boxed, since most slots are released before their first renewal.
        pause = match Box::pin(renew(limiter.0.counters_of(is_local), &slot)).await {
            Ok(()) => lease / 3,
            Err(error) => {
                let event = Event::new(EventKind::StoreFailed, Some(slot.limit.name()), None);
                limiter.0.observers.observe(&event.with_error(&error));
                lease / 10
            }
        };
    }
}

/// A slot that has lapsed, or was never taken because the store was down, is taken as soon as there is room.
async fn renew(counters: &Counters, slot: &OwnedCharge) -> Result<(), StoreError> {
    let lent = Lent::new([slot]);
    let charges = lent.charges();
    let renewal = counters.settle(&charges, &[Entry::Renew]).await?;
    if renewal.limits().iter().all(|it| it.stamp().is_none()) {
        let _ = counters.decide(&charges, Mode::Spend).await?;
    }
    Ok(())
}
