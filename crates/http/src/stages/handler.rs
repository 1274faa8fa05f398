//! Running the handler.

use catraca::__private::{Upkeep, WeakMeter};

use crate::framework::{Framework, Next, Request};
use crate::refusal::{Refusal, RefusalKind};
use crate::request::facts::RequestFacts;
use crate::stages::answer::{Answer, render};
use crate::stages::claim::ClaimHandle;
use crate::stages::dues::Dues;
use crate::stages::visit::Visit;

/// Gives the handler what the stages have found, and renders a refusal that it raises.
#[inline]
pub(crate) fn handle<F: Framework, N: Next<F>>(
    visit: &Visit,
    facts: &RequestFacts,
    dues: &Dues,
    lacks_key: bool,
    mut request: F::Request,
    next: N,
) -> impl Future<Output = Answer<F>> {
    let meter = dues.lend_meter().unwrap_or_else(|| visit.nesting.meter());
    let slots_deadline = give_up_slots_when_overdue(&meter, &request);

    let mut limits = visit.nesting.inwards(&visit.rules, &visit.plan);
    limits.readings = dues.readings.clone();
    limits.lacks_key |= lacks_key;
    limits.meter = meter.clone();
    request.insert(limits);

    let handling = next.call(request);
    async move {
        let mut answer = Answer::<F>::of_handler(handling.await, meter);
        drop(slots_deadline);
        if let Some(refusal) = refusal_in(&mut answer, visit) {
            return answer.replaced_by(render(visit, facts, &dues.readings, refusal));
        }
        answer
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
