//! The handler of a claimed request and the end of its claim, detached from the connection: a server drops a request's
//! future when its client hangs up.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use catraca::__private::Mark;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::framework::{Framework, Next};
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::declared_length;
use crate::stages::claim::ClaimHandle;
use crate::stages::recording::{Chunks, Recording};
use crate::stages::state::RequestState;
use crate::upload::{Upload, UploadFault};

/// A service whose work can go on without its connection.
pub trait Detach<F: Framework>: Next<F> {
    /// Spawns [`ClaimedRequest::run`].
    fn detach(work: Box<ClaimedRequest<F, Self>>);
}

/// A request whose idempotency key is claimed.
pub struct ClaimedRequest<F: Framework, N> {
    state: RequestState<F>,
    handle: ClaimHandle,
    request: F::Request,
    next: N,
    client: oneshot::Sender<F::Response>,
}

/// How the handler ended.
struct Handled {
    status: u16,
    panicked: bool,
    /// Catraca refused the request, or its upload failed, so the response is not the answer to it.
    is_ours: bool,
}

impl<F: Framework, N: Detach<F>> ClaimedRequest<F, N> {
    pub(crate) fn detach(
        state: RequestState<F>,
        handle: ClaimHandle,
        request: F::Request,
        next: N,
    ) -> impl Future<Output = F::Response> {
        let is_grpc = state.is_grpc;
        let (client, response) = oneshot::channel();
        N::detach(Box::new(Self {
            state,
            handle,
            request,
            next,
            client,
        }));
        response.map(move |response| {
            response.unwrap_or_else(|_| {
                let stopping = Refusal::of(RefusalKind::Unavailable, "the server is stopping");
                let reply = if is_grpc {
                    stopping.to_grpc()
                } else {
                    stopping.to_problem()
                };
                F::reply(None, reply)
            })
        })
    }

    /// Whatever becomes of recording, the caller gets the response: the effect has happened, the claim tries again by
    /// itself, and the observer hears of it.
    pub async fn run(mut self: Box<Self>) {
        let state = &mut self.state;
        let (mut response, recording) = match state.decide(Stage::NewWork, &mut self.request).await
        {
            Ok(()) => {
                let (response, handled) = state
                    .handle_claimed(&self.handle, self.request, self.next)
                    .await;
                state.end_claim(self.handle, response, handled).await
            }
            Err(refusal) => {
                let _ = self.handle.claim.withdraw().await;
                (state.refuse(Some(self.request), refusal), None)
            }
        };

        state.finish(&mut response).await;
        let _ = self.client.send(response);
        drop(self.state);
        if let Some((recording, sender)) = recording {
            recording.relay(sender).await;
        }
    }
}

impl<F: Framework> RequestState<F> {
    async fn handle_claimed(
        &mut self,
        handle: &ClaimHandle,
        mut request: F::Request,
        next: impl Next<F>,
    ) -> (F::Response, Handled) {
        F::insert(&mut request, handle.clone());
        let upload = self.watch_upload(&mut request);

        let handling = AssertUnwindSafe(self.handle(request, next)).catch_unwind();
        let answer = handling.await.ok();
        let panicked = answer.is_none();
        let mut response = answer.unwrap_or_else(|| {
            self.refuse(
                None,
                Refusal::of(RefusalKind::Internal, "the handler failed"),
            )
        });
        let status = self.outcome(&response);
        let was_refused = self
            .refused
            .is_some_and(|it| it != RefusalKind::Application);

        // A handler that failed without its whole body has not answered the request that a retry will bring.
        let upload_fault = upload
            .and_then(|fault| fault.get().copied())
            .filter(|_| status >= 400);
        if upload_fault == Some(UploadFault::Silent) && handle.claim.mark() != Mark::EffectDone {
            let message = format!(
                "the request body was silent for {:?}",
                self.rules.body_timeout
            );
            let refusal = Refusal::of(RefusalKind::BodyTimeout, message);
            response = F::replace(response, self.render(refusal));
        }

        let handled = Handled {
            status,
            panicked,
            is_ours: was_refused || upload_fault.is_some(),
        };
        (response, handled)
    }

    /// Returns where a fault will be noted, unless the body is in hand already.
    fn watch_upload(&self, request: &mut F::Request) -> Option<Arc<OnceLock<UploadFault>>> {
        if matches!(self.facts.body, Some(Ok(_))) || declared_length(request) == Some(0) {
            return None;
        }
        let body = F::take_request_body(request);
        let upload = Upload::new(body, self.rules.body_timeout, F::body_error);
        let fault = upload.fault.clone();
        F::put_upload(request, upload);
        Some(fault)
    }

    /// Frees the key, leaves it unknown, or records the response. A stream is returned to be relayed.
    async fn end_claim(
        &mut self,
        handle: ClaimHandle,
        response: F::Response,
        handled: Handled,
    ) -> (F::Response, Option<(Recording<F>, Chunks)>) {
        let Handled {
            status,
            panicked,
            is_ours,
        } = handled;
        let is_kept = status < 400 || (handle.keeps_failure(status) && !is_ours);

        let claim = &handle.claim;
        let _ = match claim.mark() {
            Mark::Uncommitted if status < 400 => {
                let fix = "the handler made a completion, but never passed it to the store's `commit`: a retry will run it again";
                let reply = self.render(Refusal::of(RefusalKind::Misconfigured, fix));
                return (F::replace(response, reply), None);
            }
            Mark::Uncommitted | Mark::Ended => Ok(()),
            Mark::NothingHappened => claim.share().release().await,
            Mark::EffectDone if panicked || is_ours => claim.finish(None).await,
            Mark::None if !is_kept => handle.fail(status).await,
            Mark::None | Mark::EffectDone => return Recording::start(handle, response).await,
        };
        (response, None)
    }
}

impl<F: Framework, N> fmt::Debug for ClaimedRequest<F, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClaimedRequest")
            .field("handle", &self.handle)
            .finish_non_exhaustive()
    }
}
