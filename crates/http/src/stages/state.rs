//! What one request carries from stage to stage. The other files of this folder each add a step to it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use catraca::{Event, EventKind, Meter, Observer, Receipt};

use crate::framework::Framework;
use crate::grpc;
use crate::plan::covering::Plan;
use crate::plan::rules::Rules;
use crate::refusal::RefusalKind;
use crate::request::body;
use crate::request::facts::RequestFacts;
use crate::request::limits::Limits;
use crate::request::reading::Reading;
use crate::stages::shared::Shared;

pub(crate) struct RequestState<F> {
    pub gate: Arc<Shared>,
    /// The policy as it was when the request came.
    pub rules: Arc<Rules>,
    pub plan: Plan,
    pub facts: RequestFacts,
    pub limits: Limits,
    /// How many of its readings are those of the layers outside this one.
    pub inherited: usize,
    /// Those of the layers inside, once the handler has answered.
    pub inner_readings: Vec<Reading>,
    /// For the rules that refund by status.
    pub receipts: Vec<Receipt>,
    /// One for each metered stage. The handler gets the last.
    pub meters: Vec<Meter>,
    /// The kind of the refusal that the response is, if it is one.
    pub refused: Option<RefusalKind>,
    /// What a 429 tells the caller.
    pub retry_after: Option<Duration>,
    /// In an outer half. The inner half sets it.
    pub taken_over: Option<Arc<AtomicBool>>,
    /// This is the outer half, and an idempotency rule names the request's route.
    pub needs_inner_half: bool,
    /// The caller speaks gRPC, and is refused in that.
    pub is_grpc: bool,
    /// The HTTP status of a refusal that went out in gRPC, which has fewer.
    pub grpc_refusal: Option<u16>,
    framework: PhantomData<fn() -> F>,
}

impl<F: Framework> RequestState<F> {
    #[inline]
    pub fn new(gate: Arc<Shared>) -> Self {
        Self {
            rules: gate.rules.load_full(),
            plan: Plan::default(),
            facts: RequestFacts::default(),
            limits: Limits::default(),
            inherited: 0,
            inner_readings: Vec::new(),
            receipts: Vec::new(),
            meters: Vec::new(),
            refused: None,
            retry_after: None,
            taken_over: None,
            needs_inner_half: false,
            is_grpc: false,
            grpc_refusal: None,
            framework: PhantomData,
            gate,
        }
    }

    /// The status by which keys and refunds judge a response. For gRPC it is the one that its `grpc-status` stands for.
    pub fn outcome(&self, response: &F::Response) -> u16 {
        let of_grpc = || F::header(response, grpc::STATUS).map(grpc::http_status);
        self.grpc_refusal
            .or_else(of_grpc)
            .unwrap_or(F::status(response))
    }

    pub fn was_taken_over(&self) -> bool {
        self.taken_over.as_ref().is_some_and(|it| it.load(Relaxed))
    }

    pub fn report(&self, kind: EventKind, rule: Option<&str>) {
        let event = Event::new(kind, rule, Some(&self.facts));
        self.gate.observers.observe(&event);
    }

    /// Reads the body once. A failure is kept, and refuses the request only if an enforced rule needs the body.
    pub async fn read_body(&mut self, request: &mut F::Request) {
        if self.facts.body.is_some() {
            return;
        }
        let limit = self.largest_body();
        let patience = self.rules.body_timeout;
        let sender = self.facts.sender();
        let body = body::read::<F>(request, limit, patience, &self.gate.budget, sender).await;
        self.facts.body = Some(body);
    }

    /// The smallest enforced cap. Without one, enough to try each shadow cap.
    fn largest_body(&self) -> usize {
        let caps = |shadow| {
            let rules = self.plan.sizes(&self.rules);
            rules
                .filter(move |it| it.shadow == shadow)
                .filter_map(|it| it.max_body)
        };
        let tried = caps(true).fold(self.rules.max_buffered_body, usize::max);
        caps(false).min().unwrap_or(tried)
    }
}
