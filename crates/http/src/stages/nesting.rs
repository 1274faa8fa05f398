//! A gate inside another, and a gate's two halves. Each layer decides its own stages. What the layers outside have found comes
//! in with the request, and what those inside have found comes back with the response, so the headers tell of all.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::framework::{Framework, Half};
use crate::plan::covering::Plan;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::limits::Limits;
use crate::request::passage::Passage;
use crate::request::reading::Reading;
use crate::stages::state::RequestState;

/// What a layer leaves in the response for the one around it.
#[derive(Clone)]
struct Findings {
    readings: Vec<Reading>,
    refused: Option<RefusalKind>,
    retry_after: Option<Duration>,
}

impl<F: Framework> RequestState<F> {
    /// Takes up what earlier layers have left in the request, and finds its plan.
    #[inline]
    pub fn join(&mut self, half: Half, request: &F::Request) -> Result<(), Refusal> {
        if let Some(earlier) = F::get::<Limits>(request) {
            self.inherited = earlier.readings.len();
            self.limits = earlier;
        }

        let is_own = |passage: &&Passage| passage.gate == self.gate_id();
        match (half, self.limits.passages.iter().find(is_own)) {
            (Half::Both, None) => self.plan = Plan::of(&self.rules, request),
            (Half::Outer, None) => self.begin_outside(request),
            (Half::Inner, Some(outer)) => self.take_over(outer.clone(), request)?,
            (Half::Inner, None) => {
                let fix =
                    "`inner_layer()` ran before `outer_layer()`: put the outer one outside it";
                return Err(Refusal::of(RefusalKind::Misconfigured, fix));
            }
            (_, Some(_)) => return Err(passed_twice()),
        }

        if !self.limits.passages.is_empty() {
            self.count_namesakes();
        }
        Ok(())
    }

    fn begin_outside(&mut self, request: &F::Request) {
        self.plan = Plan::of(&self.rules, request);
        let names_route = self.plan.keys(&self.rules).any(|it| !it.routes.is_any());
        self.needs_inner_half = names_route && !self.plan.is_exempt;
        self.taken_over = Some(Arc::default());
    }

    /// Goes on under the outer half's policy.
    fn take_over(&mut self, outer: Passage, request: &F::Request) -> Result<(), Refusal> {
        if outer.taken_over.is_none_or(|flag| flag.swap(true, Relaxed)) {
            return Err(passed_twice());
        }
        self.rules = outer.rules;
        self.plan = Plan::of(&self.rules, request);
        self.plan.is_exempt = outer.is_exempt;
        Ok(())
    }

    fn count_namesakes(&self) {
        let passages = self.limits.passages.iter();
        let enclosing = passages.take_while(|passage| passage.gate != self.gate_id());
        for rule in self.plan.limits(&self.rules) {
            let namesakes = enclosing
                .clone()
                .filter(|it| it.rules.limit(&rule.name).is_some());
            rule.namesakes.fetch_max(namesakes.count(), Relaxed);
        }
    }

    /// For the handler, and for the layers on the way to it.
    #[inline]
    pub fn pass_inwards(&self, request: &mut F::Request) {
        let mut limits = self.limits.clone();
        if let Some(meter) = self.meters.last() {
            meter.begin();
            limits.meter = meter.downgrade();
        }
        if limits.passages.iter().all(|it| it.gate != self.gate_id()) {
            limits.passages.push(Passage {
                gate: self.gate_id(),
                rules: self.rules.clone(),
                is_exempt: self.plan.is_exempt,
                taken_over: self.taken_over.clone(),
            });
        }
        F::insert(request, limits);
    }

    #[inline]
    pub fn hear_from_inside(&mut self, response: &mut F::Response) {
        if let Some(findings) = F::take_note::<Findings>(response) {
            self.refused = findings.refused;
            self.retry_after = findings.retry_after;
            self.inner_readings = findings.readings;
        }
    }

    #[inline]
    pub fn pass_outwards(&self, response: &mut F::Response) {
        if self.limits.passages.is_empty() {
            return;
        }
        let findings = Findings {
            readings: self.limits.readings[self.inherited..].to_vec(),
            refused: self.refused,
            retry_after: self.retry_after,
        };
        F::put_note(response, findings);
    }

    fn gate_id(&self) -> usize {
        Arc::as_ptr(&self.gate).addr()
    }
}

fn passed_twice() -> Refusal {
    let fix = "the request passes one gate twice: use `layer()`, or each half once";
    Refusal::of(RefusalKind::Misconfigured, fix)
}
