//! A response's body as a stream of frames, and back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use catraca_http::__adapter::MeteredBody;
use futures_util::{Stream, StreamExt};
use http_body::{Frame, SizeHint};

type Next = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

#[derive(Debug)]
pub struct Frames(pub(crate) Body);

impl Stream for Frames {
    type Item = Result<Frame<Bytes>, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Next {
        Pin::new(&mut self.0).poll_frame(context)
    }
}

pub(crate) struct Wrapped {
    /// The bytes still to come, if the body has declared them.
    pub length: Option<u64>,
    pub frames: MeteredBody<Frames>,
}

impl HttpBody for Wrapped {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Next {
        let next = ready!(self.frames.poll_next_unpin(context));
        if let (Some(Ok(frame)), Some(length)) = (&next, &mut self.length) {
            *length = length.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        Poll::Ready(next)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
