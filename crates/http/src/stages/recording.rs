//! Recording a response's body, while the client gets it as it comes.

use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use catraca::__private::Mark;
use futures_util::{FutureExt, StreamExt};
use http_body::Frame;
use tokio::sync::mpsc;

use crate::framework::{Download, Framework};
use crate::grpc;
use crate::stages::claim::ClaimHandle;
use crate::stages::replay::ResponseCopy;

pub(crate) type Chunks = mpsc::Sender<std::io::Result<Frame<Bytes>>>;

pub(crate) struct Recording<F: Framework> {
    /// `None` once the end is recorded.
    handle: Option<ClaimHandle>,
    /// The most that is kept.
    limit: usize,
    copy: ResponseCopy,
    frames: F::ResponseBody,
    /// `None` while there may be more frames.
    end: Option<std::io::Result<()>>,
}

impl<F: Framework> Recording<F> {
    /// Records a body that is whole already, before it is sent. Any other is returned to be relayed.
    pub async fn start(
        handle: ClaimHandle,
        response: F::Response,
    ) -> (F::Response, Option<(Self, Chunks)>) {
        let (copy, response, frames) = ResponseCopy::start::<F>(response);
        let mut recording = Self {
            limit: handle.claim.max_result(),
            handle: Some(handle),
            copy,
            frames,
            end: None,
        };

        // One frame past the limit, so that a whole body of any size keeps its length.
        let mut was_too_large = false;
        while recording.end.is_none() && !was_too_large {
            was_too_large = recording.is_too_large();
            if recording.read().now_or_never().is_none() {
                break;
            }
        }

        if let Some(Ok(())) = recording.end {
            recording.record().await;
            let whole = Download::Whole(recording.copy.body.into(), recording.copy.trailers);
            return (F::put_response_body(response, whole), None);
        }
        let (sender, receiver) = mpsc::channel(1);
        let response = F::put_response_body(response, Download::Stream(receiver));
        (response, Some((recording, sender)))
    }

    /// Passes the stream on as it comes. Until its end is recorded it is read ahead of the client, who may be slow or gone.
    pub async fn relay(mut self, client: Chunks) {
        let mut sent = 0;
        while self.end.is_none() && !self.is_too_large() {
            tokio::select! {
                biased;
                Ok(room) = client.reserve(), if sent < self.copy.body.len() => {
                    room.send(Ok(Frame::data(Bytes::copy_from_slice(&self.copy.body[sent..]))));
                    sent = self.copy.body.len();
                }
                () = self.read() => {}
            }
        }
        self.record().await;

        self.copy.body.drain(..sent);
        loop {
            let unsent = Bytes::from(std::mem::take(&mut self.copy.body));
            if !unsent.is_empty() && client.send(Ok(Frame::data(unsent))).await.is_err() {
                return;
            }
            if self.end.is_some() {
                break;
            }
            self.read().await;
        }

        let _ = match self.end {
            Some(Err(error)) => client.send(Err(error)).await,
            _ if self.copy.trailers.is_empty() => Ok(()),
            _ => client.send(Ok(Frame::trailers(self.copy.trailers))).await,
        };
    }

    fn is_too_large(&self) -> bool {
        self.copy.body.len() > self.limit
    }

    /// Reads one frame into the copy, or finds the end.
    async fn read(&mut self) {
        match AssertUnwindSafe(self.frames.next()).catch_unwind().await {
            Ok(Some(Ok(frame))) => self.copy.push(frame),
            Ok(None) => self.end = Some(Ok(())),
            Ok(Some(Err(error))) => self.end = Some(Err(error)),
            Err(_) => self.end = Some(Err(std::io::Error::other("the response's stream panicked"))),
        }
    }

    /// A partial body is never kept.
    async fn record(&mut self) {
        let Some(handle) = self.handle.take() else {
            return;
        };
        let claim = &handle.claim;
        let is_broken = matches!(self.end, Some(Err(_)));
        let failure = if is_broken {
            Some(500)
        } else {
            self.late_failure().filter(|it| !handle.keeps_failure(*it))
        };
        if let Some(status) = failure
            && claim.mark() != Mark::EffectDone
        {
            let _ = handle.fail(status).await;
            return;
        }

        let can_be_kept = !is_broken && !self.is_too_large() && self.copy.status >= 200;
        let stored = can_be_kept.then(|| self.copy.stored(&handle.rule.omit_headers));
        let _ = claim.finish(stored.as_deref()).await;
    }

    /// What a gRPC response says only at its end.
    fn late_failure(&self) -> Option<u16> {
        let ResponseCopy {
            headers,
            body,
            trailers,
            ..
        } = &self.copy;
        let has_ended = self.end.is_some() && self.copy.is_grpc();
        let status = has_ended.then(|| grpc::final_status(headers, trailers, !body.is_empty()));
        status.filter(|status| *status >= 400)
    }
}
