//! The readiness check at start-up, which waits until the gateway's stores can be reached.

use std::time::Duration;

use catraca_tower::books::Account;
use catraca_tower::{Catraca, Key, Limit, Quota};

/// The name used for probe reads. It cannot collide with a rule, since no rule name has a colon.
const PROBE: &str = "catraca:probe";
const PAUSE: Duration = Duration::from_millis(200);

/// Completes once the limit store, the idempotency key store and any books have each answered a read.
pub(crate) async fn until_stores_answer(gate: &Catraca) {
    let limit = Limit::new(PROBE, Quota::per_second(1)).expect("the quota is valid");
    let (key, account) = (
        Key::new(PROBE, PROBE),
        Account::new("probe", [("probe", PROBE)]),
    );
    until_ok(|| gate.limiter().peek(limit.of(()))).await;
    until_ok(|| gate.idempotency().inspect(&key)).await;
    if let Ok(books) = gate.books() {
        until_ok(|| books.funds(&account)).await;
    }
}

pub(crate) async fn until_ok<T, E, F: Future<Output = Result<T, E>>>(read: impl Fn() -> F) {
    while read().await.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
}
