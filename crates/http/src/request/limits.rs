//! The results of a request's limit checks, from all stages.

use std::panic::{RefUnwindSafe, UnwindSafe};

use catraca::__private::WeakMeter;
use catraca::{LimitStatus, Meter};

use crate::refusal::{Refusal, RefusalKind};
use crate::request::passage::Passages;
use crate::request::reading::Readings;

/// The status of each limit that applied to this request. Handlers find it in the request's
/// extensions.
///
/// ```
/// use axum::Extension;
/// use catraca_axum::Limits;
///
/// async fn usage(Extension(limits): Extension<Limits>) -> String {
///     limits.iter().map(|(rule, status)| format!("{rule}: {} left\n", status.remaining())).collect()
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub(crate) readings: Readings,
    /// The gates that the request has passed.
    pub(crate) passages: Passages,
    /// An idempotency rule covers the request, which came without its optional key.
    pub(crate) lacks_key: bool,
    /// The innermost gate's meter. The reference is weak because a framework may keep a request
    /// long after its handler returns, and that must not delay settlement.
    pub(crate) meter: WeakMeter,
}

// A handler only reads statuses here, which no panic can leave half changed. The compiler cannot
// tell, because the rules and the meter lead to a store.
impl UnwindSafe for Limits {}
impl RefUnwindSafe for Limits {}

impl Limits {
    /// Each limit that applied, by name, shadow ones included. Those of an enclosing gate come
    /// first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &LimitStatus)> {
        self.readings
            .iter()
            .map(|reading| (&*reading.rule.name, &reading.status))
    }

    /// The status of the limit with this name, if it applied. If nested gates both have such a
    /// limit, returns the inner gate's.
    pub fn get(&self, rule: &str) -> Option<&LimitStatus> {
        let reading = self.readings.iter().rfind(|it| *it.rule.name == *rule)?;
        Some(&reading.status)
    }
}

/// Returns a handler's meter, given the `Limits` that the gate left in its request. If no metered
/// rule applies, the meter has nothing reserved.
pub fn meter_of(limits: Option<&Limits>) -> Result<Meter, Refusal> {
    let blank = |limits: &Limits| Some(limits.passages.last()?.rules.blank_meter.clone());
    let meter = limits.and_then(|it| it.meter.upgrade().or_else(|| blank(it)));
    meter.ok_or_else(|| {
        let fix = "the handler needs a meter, but the request passed no gate: add `layer()` around its route";
        Refusal::of(RefusalKind::Misconfigured, fix)
    })
}
