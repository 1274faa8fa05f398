//! One request through the stages, for any framework:
//!
//! exemptions, limits by IP, identify, limits by caller, idempotency, limits on new work, handler

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use catraca::{Event, EventKind, Observer, Receipt};

use crate::caller::Caller;
use crate::framework::{Framework, Half, Next, Reply};
use crate::gate::handle::{Gate, Identify, Shared};
use crate::head::{RequestHead, Snapshot};
use crate::plan::index::Plan;
use crate::plan::rules::Rules;
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::facts::Known;
use crate::request::limits::Limits;
use crate::stages::keyed::Keyed;
use crate::stages::recording::Work;

/// One request's way through the gate.
///
/// It goes as far as it can without waiting, which on the memory store is often all the way. An adapter can then call
/// the handler directly, with no boxed future and no clone of its service.
#[doc(hidden)]
pub struct Visit<F> {
    pub(crate) gate: Arc<Shared>,
    pub(crate) rules: Arc<Rules>,
    pub(crate) plan: Plan,
    half: Half,
    /// What comes next, or the refusal that ended the way.
    step: Result<Step, Refusal>,
    pub(crate) known: Known,
    pub(crate) limits: Limits,
    pub(crate) receipts: Vec<Receipt>,
    /// What a 429 of this visit tells the caller.
    retry_after: Option<Duration>,
    /// Set by the inner half, which then writes the headers for both.
    taken_over: Option<Arc<AtomicBool>>,
    /// This is the outer half, and an idempotency rule names the request's route.
    needs_inner_half: bool,
    framework: PhantomData<fn() -> F>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Limits(Stage),
    Identify,
    Key,
    Handler,
}

/// What the outer half leaves in the request for the inner one.
#[derive(Clone)]
struct Passage {
    rules: Arc<Rules>,
    exempt: bool,
    taken_over: Arc<AtomicBool>,
}

impl<F: Framework> Visit<F> {
    /// Boxed, since a framework moves a service's future several times.
    #[inline]
    pub fn new(gate: &Gate<F>, half: Half) -> Box<Self> {
        let (gate, rules) = (gate.0.clone(), gate.0.rules.load_full());
        let limits = Limits {
            gate: Arc::as_ptr(&gate).addr(),
            ..Limits::default()
        };
        let (known, receipts, retry_after, taken_over, framework) = Default::default();
        Box::new(Self {
            gate,
            rules,
            plan: Plan::default(),
            half,
            step: Ok(Step::Identify),
            known,
            limits,
            receipts,
            retry_after,
            taken_over,
            needs_inner_half: false,
            framework,
        })
    }

    /// If this returns `true`, call the handler and give its response to [`end`](Self::end). Otherwise call
    /// [`resume`](Self::resume).
    pub fn begin(&mut self, request: &mut F::Request) -> bool {
        self.step = self
            .enter(request)
            .and_then(|step| self.advance(step, request));
        let admitted = matches!(self.step, Ok(Step::Handler));
        if admitted {
            F::insert(request, self.limits.clone());
        }
        admitted
    }

    pub fn end(&mut self, mut response: F::Response) -> F::Response {
        if let Some(refusal) = self.refusal_in(&mut response) {
            response = F::replace(response, self.render(refusal));
        }
        self.write_headers(&mut response);
        response
    }

    pub async fn resume<N: Next<F>>(
        mut self: Box<Self>,
        mut request: F::Request,
        next: N,
    ) -> F::Response {
        let mut step = self.step.clone();
        let mut response = loop {
            let now = match step {
                Ok(now) => now,
                Err(refusal) => break self.refuse(Some(request), refusal),
            };
            let done = match now {
                Step::Limits(stage) => self.stage(stage, &mut request).await,
                Step::Identify => self.identify(&mut request).await,
                Step::Key => match Box::pin(self.claim(&mut request)).await {
                    Ok(Some(Keyed::Claimed(claim))) => {
                        return Box::pin(Work::detach(self, claim, request, next)).await;
                    }
                    Ok(Some(Keyed::Replay(reply))) => break F::reply(Some(request), reply),
                    unkeyed => unkeyed.map(drop),
                },
                Step::Handler => break self.handle(request, next).await.0,
            };
            step = done.and_then(|()| self.advance(self.after(now), &mut request));
        };
        self.finish(&mut response).await;
        response
    }

    fn after(&self, step: Step) -> Step {
        match step {
            Step::Limits(Stage::Ip) if self.half != Half::Outer => Step::Identify,
            Step::Identify => Step::Limits(Stage::Caller),
            Step::Limits(Stage::Caller) => Step::Key,
            Step::Key => Step::Limits(Stage::NewWork),
            Step::Limits(_) | Step::Handler => Step::Handler,
        }
    }

    /// Takes the steps that need no waiting, and returns the first that does.
    fn advance(&mut self, mut step: Step, request: &mut F::Request) -> Result<Step, Refusal> {
        while match step {
            Step::Limits(stage) => {
                self.plan.limits(&self.rules, stage).next().is_none()
                    && (stage != Stage::Caller || self.plan.caps(&self.rules).next().is_none())
            }
            Step::Identify => self.identify_now(request)?,
            Step::Key => self.plan.keys(&self.rules).next().is_none(),
            Step::Handler => false,
        } {
            step = self.after(step);
        }
        Ok(step)
    }

    /// Joins the two halves, applies exemptions, and returns the first step.
    fn enter(&mut self, request: &mut F::Request) -> Result<Step, Refusal> {
        // An envelope and an observer may ask about the request after the handler has taken it.
        if self.gate.hooks.render.is_some() || !self.gate.observers.is_empty() {
            self.known.snapshot = Some(Box::new(Snapshot::of(request)));
        }
        let earlier = F::get::<Limits>(request).filter(|earlier| earlier.gate == self.limits.gate);
        let misplaced = |fix| Refusal::of(RefusalKind::Misconfigured, fix);
        let twice =
            || misplaced("the request passes one gate twice: use `layer()`, or each half once");
        let exempt_outside = match (self.half, earlier) {
            (Half::Inner, Some(earlier)) => {
                let passage = F::get::<Passage>(request)
                    .filter(|it| !it.taken_over.swap(true, Relaxed))
                    .ok_or_else(twice)?;
                (self.rules, self.limits) = (passage.rules, earlier);
                Some(passage.exempt)
            }
            (Half::Inner, None) => {
                return Err(misplaced(
                    "`inner_layer()` ran before `outer_layer()`: put the outer one outside it",
                ));
            }
            (_, Some(_)) => return Err(twice()),
            (_, None) => None,
        };
        self.plan = Plan::of(&self.rules, request);
        let exempt = exempt_outside.unwrap_or(self.plan.is_exempt());
        if self.half == Half::Outer {
            let taken_over = self.taken_over.insert(Arc::default()).clone();
            F::insert(
                request,
                Passage {
                    rules: self.rules.clone(),
                    exempt,
                    taken_over,
                },
            );
            let mut keys = self.plan.keys(&self.rules);
            self.needs_inner_half = !exempt && keys.any(|rule| !rule.routes.is_any());
        }
        if exempt {
            return Ok(Step::Handler);
        }
        self.known.locate::<F>(&self.rules, request)?;
        Ok(if self.half == Half::Inner {
            Step::Identify
        } else {
            Step::Limits(Stage::Ip)
        })
    }

    /// `false` if the caller has to be looked up.
    fn identify_now(&mut self, request: &mut F::Request) -> Result<bool, Refusal> {
        match (F::get::<Caller>(request), &self.gate.hooks.identify) {
            (Some(caller), _) => self.identified(caller, request),
            (None, Some(Identify::Now(identify))) => {
                self.identified(identify(&RequestHead(request))?, request);
            }
            (None, Some(Identify::Later(_))) => return Ok(false),
            (None, None) => {}
        }
        Ok(true)
    }

    async fn identify(&mut self, request: &mut F::Request) -> Result<(), Refusal> {
        if let Some(Identify::Later(identify)) = &self.gate.hooks.identify {
            let lookup = identify(&RequestHead(request));
            self.identified(lookup.await?, request);
        }
        Ok(())
    }

    fn identified(&mut self, caller: Caller, request: &mut F::Request) {
        F::insert(request, caller.clone());
        self.known.caller = Some(caller);
        self.report(EventKind::Identified, None);
    }

    /// Runs the handler, and renders a refusal that it raised, whose kind is returned too.
    pub(crate) async fn handle(
        &mut self,
        mut request: F::Request,
        next: impl Next<F>,
    ) -> (F::Response, Option<RefusalKind>) {
        // Even if only a shadow rule read it, a body that was cut short must not reach the handler as a whole one.
        if let Err(refusal) = self.known.body()
            && refusal.kind() == RefusalKind::InvalidRequest
        {
            return (
                self.refuse(Some(request), refusal),
                Some(RefusalKind::InvalidRequest),
            );
        }
        F::insert(&mut request, self.limits.clone());
        let mut response = next.call(request).await;
        // The body's share of the budget is held until now, since the handler may have had a copy.
        self.known.body = None;
        match self.refusal_in(&mut response) {
            None => (response, None),
            Some(refusal) => {
                let kind = refusal.kind();
                (F::replace(response, self.render(refusal)), Some(kind))
            }
        }
    }

    /// What the handler raised, or a success that had none of the protection that the policy gives its route.
    fn refusal_in(&self, response: &mut F::Response) -> Option<Refusal> {
        if self.needs_inner_half
            && !self.was_taken_over()
            && (200..300).contains(&F::status(response))
        {
            let fix = "the handler ran without its idempotency rule: add `inner_layer()` around its route";
            return Some(Refusal::of(RefusalKind::Misconfigured, fix));
        }
        F::take_refusal(response)
    }

    fn was_taken_over(&self) -> bool {
        self.taken_over
            .as_ref()
            .is_some_and(|taken_over| taken_over.load(Relaxed))
    }

    pub(crate) fn refuse(&mut self, request: Option<F::Request>, refusal: Refusal) -> F::Response {
        F::reply(request, self.render(refusal))
    }

    pub(crate) fn render(&mut self, mut refusal: Refusal) -> Reply {
        if let (RefusalKind::RateLimited, Some(wait)) = (refusal.kind(), refusal.retry_after()) {
            refusal = refusal.with_retry_after(wait.max(self.limits.longest_wait()));
            self.retry_after = refusal.retry_after();
        }
        let event = Event::new(
            EventKind::Refused,
            refusal.rules().next(),
            Some(&self.known),
        );
        self.gate.observers.observe(&event.with_refusal(
            refusal.code(),
            refusal.message(),
            refusal.retry_after(),
        ));
        let Some((render, head)) = self
            .gate
            .hooks
            .render
            .as_ref()
            .zip(self.known.snapshot.as_deref())
        else {
            return refusal.to_problem();
        };
        let mut reply = render(&refusal, &RequestHead(head));
        refusal.add_headers(reply.headers_mut());
        reply
    }

    /// Refunds by status, and writes the limit headers.
    pub(crate) async fn finish(&mut self, response: &mut F::Response) {
        if !self.receipts.is_empty() {
            Box::pin(self.refund(F::status(response))).await;
        }
        self.write_headers(response);
    }

    fn write_headers(&self, response: &mut F::Response) {
        if !self.was_taken_over() {
            self.limits
                .write(self.rules.dialect, self.retry_after, |name, value| {
                    F::set_header(response, name, value);
                });
        }
    }

    pub(crate) fn report(&self, kind: EventKind, rule: Option<&str>) {
        self.gate
            .observers
            .observe(&Event::new(kind, rule, Some(&self.known)));
    }
}

impl<F> std::fmt::Debug for Visit<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Visit")
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
