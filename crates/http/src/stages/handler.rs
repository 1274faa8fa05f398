//! What goes to the handler, and what comes back from it.

use catraca::__private::{Upkeep, WeakMeter};

use crate::framework::{Framework, Request};
use crate::refusal::{Refusal, RefusalKind};
use crate::request::facts::RequestFacts;
use crate::request::limits::Limits;
use crate::stages::answer::{Answer, render};
use crate::stages::claim::ClaimHandle;
use crate::stages::dues::Dues;
use crate::stages::visit::Visit;

/// What is kept while the handler runs.
pub(crate) struct Handling {
    /// The one that the handler has.
    meter: WeakMeter,
    _slots_deadline: Option<Upkeep>,
}

impl Handling {
    /// Puts what the stages have found into the request, for the handler.
    #[inline]
    pub fn begin(visit: &Visit, dues: &Dues, lacks_key: bool, request: &mut impl Request) -> Self {
        let meter = dues.lend_meter().unwrap_or_else(|| visit.nesting.meter());
        request.insert(Limits {
            readings: dues.readings.clone(),
            passages: visit.nesting.passages_inwards(&visit.rules, &visit.plan),
            lacks_key: lacks_key || visit.nesting.lacks_key(),
            meter: meter.clone(),
        });
        Self {
            _slots_deadline: give_up_slots_when_overdue(&meter, request),
            meter,
        }
    }

    /// Takes the handler's response, or renders the refusal that it has raised.
    #[inline]
    pub fn end<F: Framework>(
        self,
        visit: &Visit,
        facts: &RequestFacts,
        dues: &Dues,
        response: F::Response,
    ) -> Answer<F> {
        let mut answer = Answer::of_handler(response, self.meter);
        match refusal_in(&mut answer, visit) {
            Some(refusal) => answer.replaced_by(render(visit, facts, &dues.readings, refusal)),
            None => answer,
        }
    }
}

/// A keyed handler is never cancelled, so one that stalls would keep its slots for ever.
#[inline]
fn give_up_slots_when_overdue(meter: &WeakMeter, request: &impl Request) -> Option<Upkeep> {
    if !meter.is_open() {
        return None;
    }
    let claim = request.get::<ClaimHandle>()?;
    meter.give_up_slots_at(claim.attempt.overdue_at())
}

/// What the handler raised, or a success that had none of the protection that its route should have.
#[inline]
fn refusal_in<F: Framework>(answer: &mut Answer<F>, visit: &Visit) -> Option<Refusal> {
    let is_named_by_a_key_rule = || visit.keys().any(|rule| !rule.routes.is_any());
    let is_unprotected =
        visit.nesting.lacks_inner_half() && !visit.plan.is_exempt && is_named_by_a_key_rule();
    if is_unprotected && (200..300).contains(&answer.status()) {
        let fix =
            "the handler ran without its idempotency rule: add `inner_layer()` around its route";
        return Some(Refusal::of(RefusalKind::Misconfigured, fix));
    }
    F::take_note(&mut answer.response)
}
