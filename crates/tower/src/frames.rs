//! A response's body as a stream of frames, and back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use catraca_http::__adapter::MeteredBody;
use futures_util::StreamExt;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyStream;

pub(crate) struct Wrapped<B: Body + Unpin> {
    /// The bytes still to come, if the body has declared them.
    pub length: Option<u64>,
    pub frames: MeteredBody<BodyStream<B>>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Wrapped<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let next = ready!(self.frames.poll_next_unpin(context));
        if let (Some(Ok(frame)), Some(length)) = (&next, &mut self.length) {
            *length = length.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        Poll::Ready(next)
    }

    /// A gRPC failure is headers that end the stream.
    fn is_end_stream(&self) -> bool {
        self.frames.is_spent()
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
