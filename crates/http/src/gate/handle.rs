use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use catraca::__private::Observers;
use catraca::{Idempotency, Limiter, Quota, Store};
use futures_util::future::BoxFuture;

use crate::caller::Caller;
use crate::framework::{Framework, Half, Reply};
use crate::gate::builder::GateBuilder;
use crate::head::RequestHead;
use crate::plan::rules::Rules;
use crate::policy::document::Policy;
use crate::policy::error::PolicyError;
use crate::policy::limit_rule::LimitRule;
use crate::refusal::Refusal;
use crate::request::body::Budget;

/// A policy in force on a store. Each adapter names it `Catraca`, for its framework.
///
/// Clones share everything. Build it once, outside any per-worker or per-route closure, or each copy of a memory store
/// grants the whole limit again.
pub struct Gate<F>(pub(crate) Arc<Shared>, pub(crate) PhantomData<fn() -> F>);

pub(crate) struct Shared {
    pub rules: ArcSwap<Rules>,
    pub limiter: Limiter,

    pub idempotency: Idempotency,
    pub observers: Observers,
    pub budget: Budget,
    pub hooks: Hooks,
}

type Hook<T> = Box<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;
type Render = Box<dyn Fn(&Refusal, &RequestHead<'_>) -> Reply + Send + Sync>;

pub(crate) enum Identify {
    Now(Hook<Result<Caller, Refusal>>),
    Later(Hook<BoxFuture<'static, Result<Caller, Refusal>>>),
}

/// What the application gives in code, which a policy may rely on.
#[derive(Default)]
pub(crate) struct Hooks {
    pub identify: Option<Identify>,
    pub unverified: Vec<(String, Hook<String>)>,
    pub render: Option<Render>,
    pub has_fallback: bool,
    pub by_ip: Option<Quota>,
}

impl Hooks {
    pub fn rules(&self, policy: &Policy) -> Result<Rules, PolicyError> {
        let with_ip = self
            .by_ip
            .clone()
            .map(|quota| policy.clone().limit("ip", LimitRule::new(["ip"], quota)));
        Rules::new(with_ip.as_ref().unwrap_or(policy), Some(self))
    }
    pub fn unverified(&self, name: &str) -> Option<&Hook<String>> {
        self.unverified
            .iter()
            .find(|(other, _)| other == name)
            .map(|(_, hook)| hook)
    }
}

impl<F: Framework> Gate<F> {
    /// Starts a gate whose limits and keys are in `store`.
    pub fn builder(store: impl Store) -> GateBuilder<F> {
        GateBuilder::new(store)
    }

    /// The layer that runs every stage: exemptions, limits by IP, identify, limits by caller, idempotency, limits on
    /// new work. Put compression, and anything that rewrites paths, outside it.
    pub fn layer(&self) -> F::Layer {
        F::layer(self.clone(), Half::Both)
    }

    /// The first half, for an application that authenticates in its own middleware: exemptions and limits by IP. It
    /// goes outside that middleware.
    pub fn outer_layer(&self) -> F::Layer {
        F::layer(self.clone(), Half::Outer)
    }

    /// The other half. It goes inside the middleware that puts a [`Caller`] into the request's extensions.
    pub fn inner_layer(&self) -> F::Layer {
        F::layer(self.clone(), Half::Inner)
    }
}

impl<F> Gate<F> {
    /// Puts `policy` in force for new requests. Usage and records stay.
    ///
    /// # Errors
    ///
    /// The policy is invalid, and the old one stays in force.
    pub fn set_policy(&self, policy: &Policy) -> Result<(), PolicyError> {
        self.0.rules.store(Arc::new(self.0.hooks.rules(policy)?));
        Ok(())
    }

    /// The gate's limiter, for limits that a handler decides.
    pub fn limiter(&self) -> &Limiter {
        &self.0.limiter
    }

    /// The gate's keys, for jobs, for work outside HTTP, and to inspect or forget a [key](Self::key).
    pub fn idempotency(&self) -> &Idempotency {
        &self.0.idempotency
    }

    /// For shutdown: answers new keys with 503, and waits up to `patience` until every handler with a key has ended and
    /// been recorded, even one whose client has gone. Returns how many have not. Call it before the runtime, or actix's
    /// workers, stop.
    pub async fn drain(&self, patience: Duration) -> usize {
        self.0.idempotency.drain(patience).await
    }
}

impl<F> Clone for Gate<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<F> fmt::Debug for Gate<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}
