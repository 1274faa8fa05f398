//! Records a response for its idempotency key while the response is sent to the client.

use std::sync::Arc;

use bytes::Bytes;
use catraca::__private::Replay;
use http::HeaderMap;

use crate::grpc;
use crate::plan::keys::key::KeyRule;
use crate::request::budget::Buffer;
use crate::stages::replay::ResponseCopy;

/// Recorded data that a slow client has not received yet is copied out in pieces of at most this size.
const MAX_PIECE_BYTES: usize = 32 << 10;

pub(crate) struct Recording {
    rule: Arc<KeyRule>,
    keeps_failure: bool,
    head: ResponseCopy,
    /// The first chunk, until a second one comes. A body of one chunk is not copied.
    first: Bytes,
    /// The whole body so far, once a second chunk has arrived.
    buffer: Buffer,
    sent_bytes: usize,
    /// The body is above `max_result`, or the memory budget has no room for it.
    pub is_too_large: bool,
}

impl Recording {
    pub fn new(
        rule: Arc<KeyRule>,
        keeps_failure: bool,
        head: ResponseCopy,
        buffer: Buffer,
    ) -> Box<Self> {
        Box::new(Self {
            rule,
            keeps_failure,
            head,
            first: Bytes::new(),
            buffer,
            sent_bytes: 0,
            is_too_large: false,
        })
    }

    fn body(&self) -> &[u8] {
        if self.first.is_empty() {
            self.buffer.as_ref()
        } else {
            &self.first
        }
    }

    pub fn push(&mut self, chunk: Bytes) {
        let max_result = self.rule.terms.max_result;
        if self.body().is_empty() {
            self.first = chunk;
        } else {
            for chunk in [std::mem::take(&mut self.first), chunk] {
                self.is_too_large |= !self.buffer.push(&chunk, max_result);
            }
        }
        self.is_too_large |= self.body().len() > max_result;
    }

    pub fn unsent_bytes(&self) -> usize {
        self.body().len() - self.sent_bytes
    }

    /// The next piece of recorded data that has not been sent to the client.
    pub fn take_unsent(&mut self) -> Option<Bytes> {
        let unsent = self.body()[self.sent_bytes..]
            .chunks(MAX_PIECE_BYTES)
            .next()?;
        let unsent = if self.first.is_empty() {
            Bytes::copy_from_slice(unsent)
        } else {
            self.first.clone()
        };
        self.sent_bytes += unsent.len();
        if self.is_too_large && self.unsent_bytes() == 0 {
            self.buffer.release();
            (self.first, self.sent_bytes) = (Bytes::new(), 0);
        }
        Some(unsent)
    }

    /// Builds the replay to store. Call it only for a body that has ended cleanly.
    pub fn replay(&mut self, trailers: Option<&HeaderMap>) -> Replay {
        self.head.trailers = trailers.cloned().unwrap_or_default();
        let status = grpc::final_status(trailers).unwrap_or(self.head.status);
        let stored = || self.head.stored_with(self.body(), &self.rule.omit_headers);
        Replay {
            bytes: (!self.is_too_large).then(stored),
            keeps_failure: self.keeps_failure && self.rule.keeps_failure(status),
        }
    }
}
