//! A response's body as a stream of chunks, and back.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use catraca_http::__adapter::{Bytes, MeteredBody};
use futures_util::{Stream, StreamExt};

type Next = Poll<Option<Result<Bytes, Box<dyn Error>>>>;

#[derive(Debug)]
pub struct Frames(pub(crate) BoxBody);

impl Stream for Frames {
    type Item = Result<Bytes, Box<dyn Error>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Next {
        Pin::new(&mut self.0).poll_next(context)
    }
}

pub(crate) struct Wrapped {
    pub size: BodySize,
    pub frames: MeteredBody<Frames>,
}

impl MessageBody for Wrapped {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        self.size
    }

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Next {
        self.frames.poll_next_unpin(context)
    }
}
