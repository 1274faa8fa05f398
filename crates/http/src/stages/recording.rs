//! The handler of a claimed request and the recording of its response, detached from the connection: a server drops a
//! request's future when its client hangs up.

use std::fmt;
use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use catraca::__private::Mark;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::sync::{mpsc, oneshot};

use crate::framework::{Download, Framework, Next};
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::declared_length;
use crate::stages::claim::ClaimHandle;
use crate::stages::replay;
use crate::stages::state::Visit;
use crate::upload::{Upload, UploadFault};

#[doc(hidden)]
pub struct Work<F: Framework, N> {
    visit: Box<Visit<F>>,
    handle: ClaimHandle,
    request: F::Request,
    next: N,
    client: oneshot::Sender<F::Response>,
}

impl<F: Framework, N: Next<F>> Work<F, N> {
    pub(crate) async fn detach(
        visit: Box<Visit<F>>,
        handle: ClaimHandle,
        request: F::Request,
        next: N,
    ) -> F::Response {
        let (client, response) = oneshot::channel();
        N::detach(Self {
            visit,
            handle,
            request,
            next,
            client,
        });
        let stopped = |_| {
            F::reply(
                None,
                Refusal::of(RefusalKind::Unavailable, "the server is stopping").to_problem(),
            )
        };
        response.await.unwrap_or_else(stopped)
    }

    /// Whatever becomes of recording, the caller gets the response: the effect has happened, the claim tries again by
    /// itself, and the observer hears of it.
    pub async fn run(self) {
        let Self {
            mut visit,
            handle,
            mut request,
            next,
            client,
        } = self;
        if let Err(refusal) = visit.stage(Stage::NewWork, &mut request).await {
            let _ = handle.claim.withdraw().await;
            let mut response = visit.refuse(Some(request), refusal);
            visit.finish(&mut response).await;
            return drop(client.send(response));
        }

        F::insert(&mut request, handle.clone());
        let patience = visit.rules.body_timeout;
        let is_in_hand =
            matches!(visit.known.body, Some(Ok(_))) || declared_length(&request) == Some(0);
        let upload = (!is_in_hand).then(|| Upload::<F>::watch(&mut request, patience));
        let handled = AssertUnwindSafe(visit.handle(request, next))
            .catch_unwind()
            .await
            .ok();
        let answered = handled.is_some();
        let (mut response, raised) = handled.unwrap_or_else(|| {
            (
                visit.refuse(
                    None,
                    Refusal::of(RefusalKind::Internal, "the handler failed"),
                ),
                Some(RefusalKind::Internal),
            )
        });
        let status = F::status(&response);
        // A handler that failed without its whole body has not answered the request that a retry will bring.
        let upload_fault = upload
            .and_then(|fault| fault.get().copied())
            .filter(|_| status >= 400);
        if upload_fault == Some(UploadFault::Silent) && handle.claim.mark() != Mark::EffectDone {
            let message = format!("the request body was silent for {patience:?}");
            response = F::replace(
                response,
                visit.render(Refusal::of(RefusalKind::BodyTimeout, message)),
            );
        }
        let is_ours =
            raised.is_some_and(|kind| kind != RefusalKind::Application) || upload_fault.is_some();
        let kept =
            status < 400 || handle.rule.keep_everything && !is_ours && !matches!(status, 401 | 429);

        let (mut stream, limit) = (None, handle.claim.max_result());
        match handle.claim.mark() {
            Mark::Uncommitted if status < 400 => {
                let fix = "the handler made a completion, but never passed it to the store's `commit`: a retry will run it again";
                response = F::replace(
                    response,
                    visit.render(Refusal::of(RefusalKind::Misconfigured, fix)),
                );
            }
            Mark::Uncommitted | Mark::Ended => {}
            Mark::NothingHappened => drop(handle.claim.share().release().await),
            Mark::EffectDone if !answered || is_ours => drop(handle.claim.finish(None).await),
            // A 408 is what timeout middleware answers once it has cut a handler short.
            Mark::None if !kept && status < 500 && status != 408 => {
                drop(handle.claim.withdraw().await);
            }
            Mark::None if !kept => drop(handle.claim.share().abandon().await),
            Mark::None | Mark::EffectDone => {
                (response, stream) = Recording::<F>::start(handle, response).await;
            }
        }
        visit.finish(&mut response).await;
        drop((client.send(response), visit));
        if let Some((recording, sender)) = stream {
            recording.relay(sender, limit).await;
        }
    }
}

type Chunks = mpsc::Sender<std::io::Result<Bytes>>;

struct Recording<F: Framework> {
    /// `None` once the end is recorded.
    handle: Option<ClaimHandle>,
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    stream: F::ResponseBody,
    /// What the stream gave last, before anyone was listening.
    failure: Option<std::io::Error>,
}

impl<F: Framework> Recording<F> {
    /// Records a body that is whole already, before it is sent. Any other is returned to be relayed.
    async fn start(
        handle: ClaimHandle,
        response: F::Response,
    ) -> (F::Response, Option<(Self, Chunks)>) {
        let (status, headers, limit) = (
            F::status(&response),
            F::headers(&response),
            handle.claim.max_result(),
        );
        let (response, stream) = F::take_response_body(response);
        let mut recording = Self {
            handle: Some(handle),
            status,
            headers,
            body: Vec::new(),
            stream,
            failure: None,
        };
        // One chunk past the limit, so that a whole body of any size keeps its length.
        let mut past_limit = false;
        while let Some(next) = recording.next().now_or_never() {
            match next {
                None => {
                    recording.end(true).await;
                    return (
                        F::put_response_body(response, Download::Whole(recording.body.into())),
                        None,
                    );
                }
                Some(Ok(chunk)) => recording.body.extend_from_slice(&chunk),
                Some(Err(error)) => recording.failure = Some(error),
            }
            if past_limit || recording.failure.is_some() {
                break;
            }
            past_limit = recording.body.len() > limit;
        }
        let (sender, receiver) = mpsc::channel(1);
        (
            F::put_response_body(response, Download::Stream(receiver)),
            Some((recording, sender)),
        )
    }

    /// Passes the stream on as it comes. Until its end is recorded it is read ahead of the client, who may be slow or gone.
    async fn relay(mut self, client: Chunks, limit: usize) {
        let (mut sent, mut ended) = (0, None);
        while ended.is_none() && self.body.len() <= limit {
            tokio::select! {
                biased;
                Ok(room) = client.reserve(), if sent < self.body.len() => {
                    room.send(Ok(Bytes::copy_from_slice(&self.body[sent..])));
                    sent = self.body.len();
                }
                next = self.next() => match next {
                    Some(Ok(chunk)) => self.body.extend_from_slice(&chunk),
                    other => ended = Some(other),
                },
            }
        }
        self.end(!matches!(ended, Some(Some(Err(_))))).await;

        let mut next = Some(Ok(Bytes::from(std::mem::take(&mut self.body)).slice(sent..)));
        while let Some(chunk) = next {
            let (failed, empty) = (chunk.is_err(), chunk.as_ref().is_ok_and(Bytes::is_empty));
            if !empty && client.send(chunk).await.is_err() || failed {
                return;
            }
            next = match ended.take() {
                Some(last) => last,
                None => self.next().await,
            };
        }
    }

    async fn next(&mut self) -> Option<std::io::Result<Bytes>> {
        match self.failure.take() {
            Some(error) => Some(Err(error)),
            None => {
                let next = AssertUnwindSafe(self.stream.next()).catch_unwind().await;
                next.unwrap_or_else(|_| {
                    Some(Err(std::io::Error::other("the response's stream panicked")))
                })
            }
        }
    }

    /// A partial body is never kept.
    async fn end(&mut self, whole: bool) {
        let Some(ClaimHandle { claim, rule }) = self.handle.take() else {
            return;
        };
        let keepable = whole && self.status >= 200 && self.body.len() <= claim.max_result();
        let _ = if whole || claim.mark() == Mark::EffectDone {
            let stored = keepable
                .then(|| replay::store(self.status, &self.headers, &self.body, &rule.omit_headers));
            claim.finish(stored.as_deref()).await
        } else {
            claim.abandon().await
        };
    }
}

impl<F: Framework, N> fmt::Debug for Work<F, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work")
            .field("handle", &self.handle)
            .finish_non_exhaustive()
    }
}
