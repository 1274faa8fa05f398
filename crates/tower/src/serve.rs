//! Runs a request through a gate and on to the inner service.

use std::convert::Infallible;

use catraca_http::__adapter::{Detach, Detached, Direct, Half, Next, PendingRequest, enter};
use catraca_http::Gate;
use futures_util::TryFutureExt;
use futures_util::future::{BoxFuture, Either, UnwrapOrElse};
use http::{Request, Response};
use tokio::runtime::Handle;
use tower_service::Service;

use crate::convert::{Http, Incoming};
use crate::stack::Stack;

type Infallibly<S, F> = UnwrapOrElse<F, fn(Infallible) -> Response<<S as Stack>::Body>>;

/// The future of one request, where `F` is the inner service's future.
pub type Serving<S, F> =
    Either<Direct<Http<S>, Infallibly<S, F>>, BoxFuture<'static, Response<<S as Stack>::Body>>>;

/// Runs `request` through the gate, which either responds itself or calls `inner`. `inner` must be
/// ready.
#[inline]
pub fn serve<S, I>(
    gate: &Gate<S>,
    half: Half,
    request: Request<S::Body>,
    inner: &mut I,
) -> Serving<S, I::Future>
where
    S: Stack,
    I: Service<Request<S::Body>, Response = Response<S::Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    let mut request = Incoming::<S>(request);
    match enter(gate, half, &mut request) {
        Ok(admitted) => {
            let never: fn(Infallible) -> _ = |never| match never {};
            Either::Left(Direct::new(
                admitted,
                inner.call(request.0).unwrap_or_else(never),
            ))
        }
        Err(suspended) => {
            // The request takes the service that was polled ready, and leaves a clone in its place.
            let ready = std::mem::replace(inner, inner.clone());
            Either::Right(Box::pin(suspended.resume(request, ReadyService(ready))))
        }
    }
}

struct ReadyService<I>(I);

impl<S, I> Next<Http<S>> for ReadyService<I>
where
    S: Stack,
    I: Service<Request<S::Body>, Response = Response<S::Body>, Error = Infallible>,
{
    type Future = I::Future;

    fn call(mut self, request: Incoming<S>) -> I::Future {
        self.0.call(request.0)
    }

    fn response(Ok(response): Result<I::Response, Infallible>) -> Response<S::Body> {
        response
    }
}

impl<S, I> Detach<Http<S>> for ReadyService<I>
where
    S: Stack,
    I: Service<Request<S::Body>, Response = Response<S::Body>, Error = Infallible, Future: Send>
        + Send
        + 'static,
{
    type Running = Detached<BoxFuture<'static, Response<S::Body>>>;

    fn start(self, request: PendingRequest<Http<S>>) -> Self::Running {
        Detached::new(
            Box::pin(request.run_detached(self)),
            Handle::try_current().ok(),
        )
    }
}
