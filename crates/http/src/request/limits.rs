//! What the limits of all stages said about a request.

use std::cmp::Reverse;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use catraca::__private::WeakMeter;
use catraca::{LimitStatus, Meter, Timestamp, Verdict};
use smallvec::SmallVec;

use crate::plan::metering::Measure;
use crate::refusal::{Refusal, RefusalKind, whole_seconds};
use crate::request::passage::Passage;
use crate::request::reading::Reading;

/// What each limit said about this request. Handlers find it among the request's extensions.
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
    pub(crate) readings: SmallVec<[Reading; 1]>,
    /// The gates that the request has passed, from the outside in.
    pub(crate) passages: SmallVec<[Passage; 1]>,
    /// An idempotency rule covers the request, which came without its optional key.
    pub(crate) lacks_key: bool,
    /// The innermost. A framework may keep a request long after its handler, which must not delay the settlement.
    pub(crate) meter: WeakMeter,
}

// A handler only reads statuses here, which no panic can leave half changed. The compiler cannot tell, because the rules
// and the meter lead to a store.
impl UnwindSafe for Limits {}
impl RefUnwindSafe for Limits {}

impl Limits {
    /// Each limit that applied, by name, shadow ones included. Those of an enclosing gate come first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &LimitStatus)> {
        self.readings
            .iter()
            .map(|reading| (&*reading.rule.name, &reading.status))
    }

    /// The limit of this name, if it applied. Where two gates have one, it is the inner gate's.
    pub fn get(&self, rule: &str) -> Option<&LimitStatus> {
        let reading = self.readings.iter().rfind(|it| *it.rule.name == *rule)?;
        Some(&reading.status)
    }

    pub(crate) fn revise(&mut self, rule: &str, status: LimitStatus, at: Timestamp) {
        if let Some(reading) = self.readings.iter_mut().rfind(|it| *it.rule.name == *rule) {
            reading.status = status;
            reading.at = at;
        }
    }

    fn shown(&self) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(|reading| reading.is_shown())
    }

    /// When a retry passes every stage that ran. An earlier stage may have spent its last unit on this request.
    pub(crate) fn longest_wait(&self) -> Duration {
        let waits = self.shown().map(|reading| reading.status.retry_after());
        waits.max().unwrap_or_default()
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let mut refusing: SmallVec<[_; 4]> = self.shown().filter(|it| it.refuses()).collect();
        refusing.sort_by_key(|reading| Reverse(reading.gravity()));

        let gravest = refusing.first()?;
        let limit = gravest.status.limit();
        let seconds = whole_seconds(gravest.window);
        let quota = match &gravest.rule.measure {
            Measure::Requests => format!("the limit of {limit} in {seconds} seconds"),
            Measure::Unit(unit) => format!("the limit of {limit} {unit} in {seconds} seconds"),
            Measure::Slots => format!("the limit of {limit} at once"),
        };
        let mut refusal = if gravest.status.verdict() == Verdict::NeverFits {
            Refusal::of(
                RefusalKind::NeverFits,
                format!("this request costs more than {quota}"),
            )
        } else if gravest.is_of_slots() {
            Refusal::of(
                RefusalKind::TooManyConcurrent,
                format!("{quota} is reached"),
            )
        } else {
            let detail = match gravest.status.remaining() {
                0 => format!("{quota} is used up"),
                left => format!("{quota} has {left} left, and this request needs more"),
            };
            Refusal::of(RefusalKind::RateLimited, detail).with_retry_after(self.longest_wait())
        };

        for reading in refusing {
            refusal = refusal.by_rule(&reading.rule.name);
        }
        Some(refusal)
    }
}

/// For the adapters. Not part of the API.
#[doc(hidden)]
impl Limits {
    /// For a handler, given what the gate left in the request. Where no metered rule applies, the meter holds nothing.
    pub fn meter_of(limits: Option<&Self>) -> Result<Meter, Refusal> {
        let blank = |limits: &Self| Some(limits.passages.last()?.rules.blank_meter().clone());
        let meter = limits.and_then(|it| it.meter.upgrade().or_else(|| blank(it)));
        meter.ok_or_else(|| {
            let fix = "the handler needs a meter, but the request passed no gate: add `layer()` around its route";
            Refusal::of(RefusalKind::Misconfigured, fix)
        })
    }
}
