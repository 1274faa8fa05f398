use std::sync::Arc;

use catraca::__private::Mark;
use catraca::{Claim, Completion, Error};
use futures_util::{FutureExt, StreamExt};

use crate::framework::{Framework, WholeResponse};
use crate::plan::key::KeyRule;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::limits::Limits;
use crate::stages::replay::ResponseCopy;

/// A handler's view of the claim on its request's idempotency key. Each adapter's `RequestClaim` extracts it.
#[derive(Debug)]
pub struct ClaimHandle {
    pub(crate) claim: Claim,
    pub(crate) rule: Arc<KeyRule>,
}

impl ClaimHandle {
    /// Counts from 1. Above 1, an earlier attempt may have had its effect.
    pub fn attempt(&self) -> u32 {
        self.claim.attempt()
    }

    /// An idempotency key to pass to a downstream provider, the same for every attempt.
    pub fn downstream_key(&self) -> String {
        self.claim.downstream_key()
    }

    /// Frees the key when the handler ends, whatever its status.
    pub fn nothing_happened(&self) {
        self.claim.set_mark(Mark::NothingHappened);
    }

    /// Keeps the response, whatever its status. If there is none, as after a panic, the work still never runs again.
    pub fn effect_done(&self) {
        self.claim.set_mark(Mark::EffectDone);
    }

    pub(crate) fn keeps_failure(&self, status: u16) -> bool {
        self.rule.keep_everything && !matches!(status, 401 | 429)
    }

    /// After a failure that is not kept, the key is as it was before, or else its outcome is unknown.
    pub(crate) async fn fail(&self, status: u16) -> Result<(), Error> {
        // A 408 is what timeout middleware answers once it has cut a handler short.
        if status < 500 && status != 408 {
            self.claim.withdraw().await
        } else {
            self.claim.share().abandon().await
        }
    }
}

/// For the adapters. Not part of the API.
#[doc(hidden)]
impl ClaimHandle {
    /// For a handler that needs a claim, given what the gate left in the request.
    pub fn missing(limits: Option<&Limits>) -> Refusal {
        let fix = match limits.map(|limits| limits.lacks_key) {
            Some(true) => {
                return Refusal::of(
                    RefusalKind::KeyMissing,
                    "this request needs an idempotency key",
                );
            }
            Some(false) => {
                "the handler needs a claim: cover its route with an idempotency rule, or take an `Option` of it"
            }
            None => {
                "the handler needs a claim, but the request passed no gate: add `layer()` around its route"
            }
        };
        Refusal::of(RefusalKind::Misconfigured, fix)
    }

    pub fn completion<F: Framework, T>(
        &self,
        response: F::Response,
        wrap: impl FnOnce(WholeResponse) -> T,
    ) -> Result<Completion<T>, Error> {
        let (mut copy, response, mut frames) = ResponseCopy::start::<F>(response);
        loop {
            match frames.next().now_or_never() {
                Some(Some(Ok(frame))) => copy.push(frame),
                Some(None) => break,
                _ => {
                    return Err(Error::Invalid(
                        "a response that commits with a transaction cannot be a stream".into(),
                    ));
                }
            }
        }
        drop(response);

        let stored = copy.stored(&self.rule.omit_headers);
        self.claim
            .completion_of(Some(&stored), wrap(copy.into_reply()))
    }
}

impl Clone for ClaimHandle {
    fn clone(&self) -> Self {
        Self {
            claim: self.claim.share(),
            rule: self.rule.clone(),
        }
    }
}
