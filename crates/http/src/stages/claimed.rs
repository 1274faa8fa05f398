//! The handler of a request whose idempotency key is claimed, and the end of that claim. A server
//! drops a request's future when its client hangs up, and this must go on all the same.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use catraca::__private::Mark;
use futures_util::FutureExt;

use crate::framework::{Framework, Next, Request};
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::declared_length;
use crate::request::facts::RequestFacts;
use crate::stages::answer::{Answer, render};
use crate::stages::claim::ClaimHandle;
use crate::stages::dues::Dues;
use crate::stages::handler::Handling;
use crate::stages::recording::{Recording, Relay};
use crate::stages::visit::Visit;
use crate::upload::{Upload, UploadFault};

/// A service whose work can go on without its connection. Only an adapter knows how to spawn, and
/// whether its futures are `Send`.
pub trait Detach<F: Framework>: Next<F> {
    /// A [`Detached`](catraca::__private::Detached) future.
    type Running: Future<Output = F::Response>;

    /// Has [`ClaimedRequest::run`] go on in its caller's future, and in a task if that is dropped.
    fn start(self, claimed: Box<ClaimedRequest<F>>) -> Self::Running;

    /// Spawns [`Relay::run`].
    fn spawn(relay: Relay<F>);
}

/// A request that was admitted, with the claim on its key.
pub struct ClaimedRequest<F: Framework> {
    pub(crate) visit: Visit,
    pub(crate) facts: RequestFacts,
    pub(crate) dues: Dues,
    pub(crate) claim: ClaimHandle,
    pub(crate) request: F::Request,
}

/// How the handler ended.
struct Handled {
    status: u16,
    /// It panicked, Catraca refused the request, or the upload failed. So the response is not the
    /// answer to the request that a retry will bring.
    is_void: bool,
}

impl<F: Framework> ClaimedRequest<F> {
    /// Whatever becomes of recording, the caller gets the response: the effect has happened, the
    /// claim tries again by itself, and the observer hears of it.
    pub async fn run<N: Detach<F>>(mut self: Box<Self>, next: N) -> F::Response {
        let (visit, claim) = (&self.visit, &self.claim);
        let (mut answer, handled) =
            handle_claimed(visit, &self.facts, &self.dues, claim, self.request, next).await;
        // The body's share of the budget was held until now, since the handler had it too.
        self.facts.body = None;

        // Before the body is recorded, which reads it to its end.
        if self.dues.need_settling() {
            self.dues.settle(visit, &mut answer).await;
        }

        let attempt = &claim.attempt;
        let is_kept =
            handled.status < 400 || (claim.keeps_failure(handled.status) && !handled.is_void);
        match attempt.mark() {
            Mark::Uncommitted | Mark::Ended => {}
            Mark::NothingHappened => _ = attempt.release().await,
            Mark::NotAttempted => _ = attempt.withdraw().await,
            Mark::OutcomeUnknown => _ = attempt.abandon().await,
            Mark::EffectDone if handled.is_void => _ = attempt.finish(None).await,
            Mark::None if answer.is_of_unread_call() => _ = attempt.withdraw().await,
            Mark::None if !is_kept => _ = claim.fail(handled.status).await,
            Mark::None | Mark::EffectDone => {
                let meter = answer.findings.meter.clone();
                let (response, relay) = Recording::start(self.claim, meter, answer.response).await;
                answer.response = response;
                relay.into_iter().for_each(N::spawn);
            }
        }
        answer.leave(visit, &mut self.dues.readings)
    }
}

/// Runs the handler, and puts a refusal in place of what must not reach the caller.
async fn handle_claimed<F: Framework, N: Next<F>>(
    visit: &Visit,
    facts: &RequestFacts,
    dues: &Dues,
    claim: &ClaimHandle,
    mut request: F::Request,
    next: N,
) -> (Answer<F>, Handled) {
    let refusal =
        |kind, message: &str| render(visit, facts, &dues.readings, Refusal::of(kind, message));
    request.insert(claim.clone());
    let upload = watch_upload(visit, facts, &mut request);

    claim.attempt.begin();
    let handling = Handling::begin(visit, dues, false, &mut request);
    let running = async { N::response(next.call(request).await) };
    let response = AssertUnwindSafe(running).catch_unwind().await;
    let answer = response.map(|response| handling.end(visit, facts, dues, response));
    let panicked = |_| Answer::refusing(None, refusal(RefusalKind::Internal, "the handler failed"));
    let mut answer = answer.unwrap_or_else(panicked);

    let status = answer.status();
    let upload_fault = upload.and_then(|fault| fault.get().copied());
    let upload_fault = upload_fault.filter(|_| status >= 400);
    let refused = answer.findings.refused;
    let is_void =
        upload_fault.is_some() || refused.is_some_and(|it| it != RefusalKind::Application);

    let mark = claim.attempt.mark();
    if upload_fault == Some(UploadFault::Silent) && mark != Mark::EffectDone {
        let message = format!(
            "the request body was silent for {:?}",
            visit.rules.body_timeout
        );
        answer = answer.replaced_by(refusal(RefusalKind::BodyTimeout, &message));
    } else if mark == Mark::Uncommitted && status < 400 {
        let fix = "the handler made a completion, but never passed it to the store's `commit`: a retry will run it again";
        answer = answer.replaced_by(refusal(RefusalKind::Misconfigured, fix));
    }
    (answer, Handled { status, is_void })
}

/// Returns where a fault will be noted, unless the body is in hand already.
fn watch_upload<R: Request>(
    visit: &Visit,
    facts: &RequestFacts,
    request: &mut R,
) -> Option<Arc<OnceLock<UploadFault>>> {
    if matches!(facts.body, Some(Ok(_))) || declared_length(request) == Some(0) {
        return None;
    }
    let upload = Upload::new(request.take_body(), visit.rules.body_timeout, R::body_error);
    let fault = upload.fault.clone();
    request.put_upload(upload);
    Some(fault)
}

impl<F: Framework> fmt::Debug for ClaimedRequest<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClaimedRequest")
            .field("claim", &self.claim)
            .finish_non_exhaustive()
    }
}
