//! One request through the stages, for any framework:
//!
//! exemptions, limits by IP, identify, limits by caller, idempotency, limits on new work, handler

mod facts;
mod keyed;
mod recording;
mod stage;

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use catraca::{Event, EventKind, Observer, Receipt};

use self::facts::Known;
use self::keyed::Keyed;
pub use self::recording::Work;
use crate::framework::{Framework, Half, Next, Reply};
use crate::gate::{Identify, Shared};
use crate::head::Snapshot;
use crate::rules::Rules;
use crate::{Caller, Gate, Limits, Refusal, RefusalKind, RequestHead, Stage};

/// One request's way through the gate.
struct Visit<F> {
    gate: Arc<Shared>,
    rules: Arc<Rules>,
    known: Known,
    limits: Limits,
    receipts: Vec<Receipt>,
    /// What a 429 of this visit tells the caller.
    retry_after: Option<Duration>,
    /// Set by the inner half, which then writes the headers for both.
    taken_over: Option<Arc<AtomicBool>>,
    framework: PhantomData<fn() -> F>,
}

/// What the outer half leaves in the request for the inner one.
#[derive(Clone)]
struct Passage {
    rules: Arc<Rules>,
    exempt: bool,
    taken_over: Arc<AtomicBool>,
}

enum Admission {
    /// This layer has nothing more to decide.
    Through,
    Unkeyed,
    Keyed(Keyed),
}

#[doc(hidden)]
pub async fn serve<F: Framework, N: Next<F>>(
    gate: Gate<F>,
    half: Half,
    mut request: F::Request,
    next: N,
) -> F::Response {
    let mut visit = Visit::<F>::new(gate.0);
    let mut response = match visit.admit(half, &mut request).await {
        Ok(Admission::Through) => visit.handle(request, next).await.0,
        Ok(Admission::Unkeyed) => match visit.stage(Stage::NewWork, &mut request).await {
            Ok(()) => visit.handle(request, next).await.0,
            Err(refusal) => visit.refuse(Some(request), refusal),
        },
        Ok(Admission::Keyed(Keyed::Claimed(claim))) => {
            return Box::pin(Work::detach(visit, claim, request, next)).await;
        }
        Ok(Admission::Keyed(Keyed::Replay(reply))) => F::reply(Some(request), reply),
        Err(refusal) => visit.refuse(Some(request), refusal),
    };
    visit.finish(&mut response).await;
    response
}

impl<F: Framework> Visit<F> {
    fn new(gate: Arc<Shared>) -> Self {
        let limits = Limits { gate: Arc::as_ptr(&gate).addr(), ..Limits::default() };
        let (rules, known) = (gate.rules.load_full(), Known::default());
        Self {
            gate,
            rules,
            known,
            limits,
            receipts: Vec::new(),
            retry_after: None,
            taken_over: None,
            framework: PhantomData,
        }
    }

    async fn admit(&mut self, half: Half, request: &mut F::Request) -> Result<Admission, Refusal> {
        // An envelope and an observer may ask about the request after the handler has taken it.
        if self.gate.hooks.render.is_some() || !self.gate.observers.is_empty() {
            self.known.snapshot = Some(Box::new(Snapshot::of(request)));
        }
        let earlier = F::get::<Limits>(request).filter(|earlier| earlier.gate == self.limits.gate);
        let misplaced = |fix| Err(Refusal::of(RefusalKind::Misconfigured, fix));
        let exempt = match (half, earlier) {
            (Half::Inner, Some(earlier)) => {
                match F::get::<Passage>(request).filter(|it| !it.taken_over.swap(true, Relaxed)) {
                    Some(passage) => {
                        (self.rules, self.limits) = (passage.rules, earlier);
                        passage.exempt
                    }
                    None => return misplaced("the request passes one gate twice: use `layer()`, or each half once"),
                }
            }
            (Half::Inner, None) => {
                return misplaced(
                    "`inner_layer()` ran before `outer_layer()`: add the outer one last, so that it runs first",
                );
            }
            (_, Some(_)) => return misplaced("the request passes one gate twice: use `layer()`, or each half once"),
            (_, None) => self.rules.exempt_routes.iter().any(|route| route.matches(request)),
        };
        if half == Half::Outer {
            let taken_over = self.taken_over.insert(Arc::default()).clone();
            F::insert(request, Passage { rules: self.rules.clone(), exempt, taken_over });
        }
        if exempt {
            return Ok(Admission::Through);
        }

        self.known.locate::<F>(&self.rules, request)?;
        if half != Half::Inner {
            self.stage(Stage::Ip, request).await?;
        }
        if half == Half::Outer {
            return Ok(Admission::Through);
        }
        self.identify(request).await?;
        self.stage(Stage::Caller, request).await?;
        if self.rules.keys.is_empty() {
            return Ok(Admission::Unkeyed);
        }
        Ok(Box::pin(self.claim(request)).await?.map_or(Admission::Unkeyed, Admission::Keyed))
    }

    async fn identify(&mut self, request: &mut F::Request) -> Result<(), Refusal> {
        let caller = match (F::get::<Caller>(request), &self.gate.hooks.identify) {
            (Some(caller), _) => caller,
            (None, Some(Identify::Now(identify))) => identify(&RequestHead(request))?,
            (None, Some(Identify::Later(identify))) => {
                let lookup = identify(&RequestHead(request));
                lookup.await?
            }
            (None, None) => return Ok(()),
        };
        F::insert(request, caller.clone());
        self.known.caller = Some(caller);
        self.report(EventKind::Identified, None);
        Ok(())
    }

    /// Runs the handler, and renders a refusal that it raised, whose kind is returned too.
    async fn handle(&mut self, mut request: F::Request, next: impl Next<F>) -> (F::Response, Option<RefusalKind>) {
        // Even if only a shadow rule read it, a body that was cut short must not reach the handler as a whole one.
        if let Err(refusal) = self.known.body()
            && refusal.kind() == RefusalKind::InvalidRequest
        {
            return (self.refuse(Some(request), refusal), Some(RefusalKind::InvalidRequest));
        }
        F::insert(&mut request, self.limits.clone());
        let mut response = next.call(request).await;
        // The body's share of the budget is held until now, since the handler may have had a copy.
        self.known.body = None;
        match F::take_refusal(&mut response) {
            None => (response, None),
            Some(refusal) => {
                let kind = refusal.kind();
                (F::replace(response, self.render(refusal)), Some(kind))
            }
        }
    }

    fn refuse(&mut self, request: Option<F::Request>, refusal: Refusal) -> F::Response {
        F::reply(request, self.render(refusal))
    }

    fn render(&mut self, mut refusal: Refusal) -> Reply {
        if let (RefusalKind::RateLimited, Some(wait)) = (refusal.kind(), refusal.retry_after()) {
            refusal = refusal.with_retry_after(wait.max(self.limits.longest_wait()));
            self.retry_after = refusal.retry_after();
        }
        let event = Event::new(EventKind::Refused, refusal.rules().next(), Some(&self.known));
        self.gate.observers.observe(&event.with_refusal(refusal.code(), refusal.message(), refusal.retry_after()));
        let Some((render, head)) = self.gate.hooks.render.as_ref().zip(self.known.snapshot.as_deref()) else {
            return refusal.to_problem();
        };
        let mut reply = render(&refusal, &RequestHead(head));
        refusal.add_headers(reply.headers_mut());
        reply
    }

    /// Refunds by status, and writes the limit headers.
    async fn finish(&mut self, response: &mut F::Response) {
        if !self.receipts.is_empty() {
            Box::pin(self.refund(F::status(response))).await;
        }
        if !self.taken_over.as_ref().is_some_and(|taken_over| taken_over.load(Relaxed)) {
            self.limits.write(self.rules.dialect, self.retry_after, |name, value| F::set_header(response, name, value));
        }
    }

    fn report(&self, kind: EventKind, rule: Option<&str>) {
        self.gate.observers.observe(&Event::new(kind, rule, Some(&self.known)));
    }
}
