//! Recording a response's body, while the client gets it as it comes.

use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use catraca::__private::Mark;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::sync::mpsc;

use crate::framework::{Download, Framework};
use crate::stages::claim::ClaimHandle;
use crate::stages::replay;

pub(crate) type Chunks = mpsc::Sender<std::io::Result<Bytes>>;

pub(crate) struct Recording<F: Framework> {
    /// `None` once the end is recorded.
    handle: Option<ClaimHandle>,
    /// The most that is kept.
    limit: usize,
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    stream: F::ResponseBody,
    /// What the stream gave last, before anyone was listening.
    failure: Option<std::io::Error>,
}

impl<F: Framework> Recording<F> {
    /// Records a body that is whole already, before it is sent. Any other is returned to be relayed.
    pub async fn start(
        handle: ClaimHandle,
        response: F::Response,
    ) -> (F::Response, Option<(Self, Chunks)>) {
        let status = F::status(&response);
        let headers = F::headers(&response);
        let limit = handle.claim.max_result();
        let (response, stream) = F::take_response_body(response);
        let mut recording = Self {
            handle: Some(handle),
            limit,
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
    pub async fn relay(mut self, client: Chunks) {
        let mut sent = 0;
        let mut ended = None;
        while ended.is_none() && self.body.len() <= self.limit {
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
            let failed = chunk.is_err();
            let empty = chunk.as_ref().is_ok_and(Bytes::is_empty);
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
