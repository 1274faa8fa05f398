use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::extract::Request;
use axum::response::Response;
use catraca_http::__adapter::{Half, Next, Visit, Work};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Map};
use tower::{Layer, Service};

use crate::convert::Incoming;
use crate::{Axum, Catraca};

/// What [`Gate::layer`](crate::Gate::layer) returns. It holds no state of its own, so it can wrap any number of routes.
#[derive(Clone, Debug)]
pub struct CatracaLayer {
    pub(crate) gate: Catraca,
    pub(crate) half: Half,
}

/// A service behind a [`CatracaLayer`].
#[derive(Clone, Debug)]
pub struct CatracaService<S> {
    layer: CatracaLayer,
    inner: S,
}

impl<S> Layer<S> for CatracaLayer {
    type Service = CatracaService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        CatracaService {
            layer: self.clone(),
            inner,
        }
    }
}

impl<S> Service<Request> for CatracaService<S>
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (mut visit, mut request) = (
            Visit::new(&self.layer.gate, self.layer.half),
            Incoming(request),
        );
        if visit.begin(&mut request) {
            return ResponseFuture {
                state: State::Admitted {
                    handler: self.inner.call(request.0),
                    visit,
                },
            };
        }
        // The request goes to the service that was polled ready, and a clone stays.
        let clone = self.inner.clone();
        let ready = Ready(std::mem::replace(&mut self.inner, clone));
        ResponseFuture {
            state: State::Waiting {
                rest: Box::pin(visit.resume(request, ready)),
            },
        }
    }
}

pin_project_lite::pin_project! {
    /// The future of a [`CatracaService`].
    pub struct ResponseFuture<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project_lite::pin_project! {
    #[project = Projected]
    enum State<F> {
        Admitted { #[pin] handler: F, visit: Box<Visit<Axum>> },
        Waiting { rest: BoxFuture<'static, Response> },
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for ResponseFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        match self.project().state.project() {
            Projected::Admitted { handler, visit } => {
                handler.poll(context).map_ok(|response| visit.end(response))
            }
            Projected::Waiting { rest } => rest.as_mut().poll(context).map(Ok),
        }
    }
}

struct Ready<S>(S);

impl<S> Next<Axum> for Ready<S>
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Send + 'static,
{
    type Future = Map<S::Future, fn(Result<Response, Infallible>) -> Response>;

    fn call(mut self, request: Incoming) -> Self::Future {
        self.0.call(request.0).map(|Ok(response)| response)
    }

    fn detach(work: Work<Axum, Self>) {
        tokio::spawn(work.run());
    }
}
