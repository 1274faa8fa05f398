//! One stage's size rules and limits, decided together.

use std::time::Duration;

use catraca::__private::{check_for, foresee_refusal, receipt_of};
use catraca::EventKind;

use crate::framework::Request;
use crate::plan::limit::RateRule;
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::bill::Bill;
use crate::request::body::declared_length;
use crate::request::facts::RequestFacts;
use crate::request::reading::Readings;
use crate::stages::buffering::read_body;
use crate::stages::dues::Dues;
use crate::stages::sizes::check_sizes;
use crate::stages::visit::Visit;

/// Adds what the stage has read and spent to `dues`, and to `facts` the body if it needs that.
///
/// A request with a fault is still counted by the limits that can be decided, or malformed requests
/// would be free. One that can never fit spends nothing.
pub(crate) async fn decide(
    stage: Stage,
    visit: &Visit,
    facts: &mut RequestFacts,
    request: &mut impl Request,
    dues: &mut Dues,
) -> Result<(), Refusal> {
    let plan = visit.plan.stage(stage);
    if !plan.has_limits && !plan.has_sizes {
        return Ok(());
    }
    if plan.has_limits && !visit.gate.grants.is_ready() {
        Box::pin(visit.gate.grants.get_ready()).await?;
    }

    let is_noted = plan.reads_request && (plan.is_metered || !visit.gate.observers.is_empty());
    if is_noted {
        note(visit, facts, request, |it| {
            it.stage == stage && !it.reads_body
        });
    }

    let mut fault = None;
    if plan.has_sizes || plan.reads_body {
        fault = Box::pin(examine_body(
            stage,
            visit,
            facts,
            request,
            &mut dues.readings,
        ))
        .await?;
    }
    if !plan.has_limits {
        return fault.map_or(Ok(()), Err);
    }

    if is_noted {
        note(visit, facts, request, |it| {
            it.stage == stage && it.reads_body
        });
    }

    let gate = &*visit.gate;
    let mut bill = Bill::default();
    for rule in visit.limits().filter(|it| it.stage == stage) {
        let tell = || {
            gate.observers
                .tell(EventKind::ShadowDenied, Some(&rule.name), facts);
        };
        bill.add(rule, &facts.with(&gate.hooks, request), &gate.grants, tell)?;
    }
    // A log holds only some attributes, so its request passes a rule that needs another.
    fault = fault.or(bill.fault.take().filter(|_| !gate.hooks.is_for_simulation));
    // Work that will not run reserves nothing.
    let is_in_vain = fault.is_some() && plan.is_metered && stage == Stage::NewWork;
    if bill.items.is_empty() || is_in_vain {
        return fault.map_or(Ok(()), Err);
    }

    let subjects = bill.subjects();
    let charges = bill.charges(&subjects);
    if let Some(too_large) = fault.take_if(|it| it.kind() == RefusalKind::NeverFits) {
        // Only for the headers, so a failure is no reason to say anything else.
        if let Ok(decision) = Box::pin(gate.limiter.peek(&charges)).await {
            bill.read(&decision, &mut dues.readings);
        }
        return Err(too_large);
    }

    let may_wait = plan.may_wait && fault.is_none();
    let patience = may_wait.then(|| bill.patience(&facts.with(&gate.hooks, request)));
    let reservation = plan.is_metered.then(|| dues.reservation(visit, facts));
    let mut waited = Duration::ZERO;
    let decision;
    if let Some(patience) = patience.flatten() {
        let waiting = gate
            .seats
            .wait(&gate.limiter, facts, &charges, patience, reservation);
        (decision, waited) = Box::pin(waiting).await?;
    } else if let Some(reservation) = reservation {
        decision = reservation.add(&charges).await?;
    } else {
        decision = check_for(&gate.limiter, &charges, Some(facts)).await?;
    }

    bill.read(&decision, &mut dues.readings);
    let awaits_hold = visit.plan.has_prices && stage == Stage::NewWork;
    if awaits_hold || bill.items.iter().any(|it| !it.rule.refund_on.is_empty()) {
        dues.receipts.push(receipt_of(&charges, &decision));
    }
    if !decision.is_allowed() {
        fault = dues.readings.refusal().map(|it| it.after_waiting(waited));
    }
    fault.map_or(Ok(()), Err)
}

/// Keeps what the `wanted` rules read of the request, for events and extensions.
fn note(
    visit: &Visit,
    facts: &mut RequestFacts,
    request: &impl Request,
    wanted: impl Fn(&&RateRule) -> bool,
) {
    for rule in visit.limits().filter(wanted) {
        facts.note(rule, &visit.gate.hooks, request);
    }
}

/// Reads the body if the stage needs it, and returns what the size rules have against it.
async fn examine_body(
    stage: Stage,
    visit: &Visit,
    facts: &mut RequestFacts,
    request: &mut impl Request,
    readings: &mut Readings,
) -> Result<Option<Refusal>, Refusal> {
    let plan = visit.plan.stage(stage);
    let declared = declared_length(request);
    let is_measured = plan.has_sizes && visit.sizes().any(|it| it.reads_body(declared));

    if plan.reads_body || is_measured {
        if facts.body.is_none() && declared != Some(0) {
            refuse_unread(stage, visit, facts, request, readings).await?;
        }
        read_body(visit, facts, request).await;
    }
    if plan.has_sizes {
        return Ok(check_sizes(visit, facts, request, declared).err());
    }
    Ok(None)
}

/// Refuses a caller who is over a limit that does not need the body, before the body takes memory.
async fn refuse_unread(
    stage: Stage,
    visit: &Visit,
    facts: &RequestFacts,
    request: &mut impl Request,
    readings: &mut Readings,
) -> Result<(), Refusal> {
    // A reservation is not foreseen, which would cost each metered call one more round trip, nor is
    // a refusal that starts a block or a wait.
    let is_foreseen = |it: &&RateRule| {
        !it.reads_body && !it.metering.is_reserved() && !it.blocks && it.wait.is_none()
    };
    let gate = &*visit.gate;
    let mut bill = Bill::default();
    for rule in visit
        .limits()
        .filter(|it| it.stage == stage && is_foreseen(it))
    {
        // Any fault but a block is reported when the stage is decided.
        bill.add(rule, &facts.with(&gate.hooks, request), &gate.grants, || ())?;
    }
    if bill.items.is_empty() {
        return Ok(());
    }

    let subjects = bill.subjects();
    let charges = bill.charges(&subjects);
    let Some(decision) = foresee_refusal(&gate.limiter, &charges, Some(facts)).await else {
        return Ok(());
    };
    bill.read(&decision, readings);
    readings.refusal().map_or(Ok(()), Err)
}
