use std::convert::Infallible;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use catraca_http::__adapter::{Adapter, Half};
use futures_util::FutureExt;
use futures_util::future::Map;
use http::{Extensions, Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::serve::{Serving, serve};
use crate::stack::{BoxError, Stack};
use crate::{Body, Catraca};

/// Marks a [`Gate`](crate::Gate) as Tower's.
#[derive(Debug)]
pub enum Tower {}

/// The peer's address. It is stored in the request's extensions, so that nested gates find it too.
#[derive(Clone)]
struct Peer(IpAddr);

impl Stack for Tower {
    type Error = BoxError;
    type Body = Body;

    const NO_PEER: &str = "tell the layer where the server keeps it, with `gate.layer().peer(…)`";

    fn body(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Body {
        Body::new(body)
    }

    fn error(error: std::io::Error) -> BoxError {
        error.into()
    }

    fn peer(extensions: &Extensions) -> Option<IpAddr> {
        extensions.get().map(|Peer(address)| *address)
    }
}

impl Adapter for Tower {
    type Layer = CatracaLayer;

    fn layer(gate: Catraca, half: Half) -> CatracaLayer {
        CatracaLayer {
            gate,
            half,
            peer: None,
        }
    }
}

type FindPeer = dyn Fn(&Extensions) -> Option<SocketAddr> + Send + Sync;

/// What [`Gate::layer`](crate::Gate::layer) returns. It holds no state of its own, so it can wrap
/// any number of services.
#[derive(Clone)]
pub struct CatracaLayer {
    gate: Catraca,
    half: Half,
    peer: Option<Arc<FindPeer>>,
}

impl CatracaLayer {
    /// Says how to find the address at the other end of a request's connection, which each server
    /// keeps in its own way. A policy needs that only if it counts, matches or exempts by address.
    ///
    /// The [front page](crate) shows hyper. This is tonic:
    ///
    /// ```
    /// use catraca_tower::{Catraca, CatracaLayer};
    /// use tonic::transport::server::TcpConnectInfo;
    ///
    /// fn layer(gate: &Catraca) -> CatracaLayer {
    ///     gate.layer().peer(|extensions| extensions.get::<TcpConnectInfo>()?.remote_addr())
    /// }
    /// ```
    #[must_use]
    pub fn peer(
        mut self,
        find: impl Fn(&Extensions) -> Option<SocketAddr> + Send + Sync + 'static,
    ) -> Self {
        self.peer = Some(Arc::new(find));
        self
    }
}

impl fmt::Debug for CatracaLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatracaLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for CatracaLayer {
    type Service = CatracaService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        CatracaService {
            layer: self.clone(),
            inner: NeverFailing(inner),
        }
    }
}

/// A service behind a [`CatracaLayer`]. If the inner service fails, the gate treats that as a 500,
/// and the error is then passed on.
#[derive(Clone, Debug)]
pub struct CatracaService<S> {
    layer: CatracaLayer,
    inner: NeverFailing<S>,
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for CatracaService<S>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    RequestBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let CatracaLayer { gate, half, peer } = &self.layer;
        let mut request = request.map(Body::new);
        if let Some(address) = peer.as_ref().and_then(|find| find(request.extensions())) {
            request.extensions_mut().insert(Peer(address.ip()));
        }

        ResponseFuture {
            serving: serve(gate, *half, request, &mut self.inner),
        }
    }
}

/// Turns an error of the service into a 500 that carries the error, so that the gate can finish the
/// call before the error is passed on.
#[derive(Clone, Debug)]
struct NeverFailing<S>(S);

/// Extensions must be `Clone` and `Sync`, which an error need not be.
type CarriedError<E> = Arc<Mutex<Option<E>>>;

type NeverFailingFuture<F> =
    Map<F, fn(<F as Future>::Output) -> Result<Response<Body>, Infallible>>;

impl<S, B> Service<Request<Body>> for NeverFailing<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Send + 'static>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = NeverFailingFuture<S::Future>;

    /// Always ready, since `CatracaService` has already polled the inner service.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.0.call(request).map(|result| match result {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) => {
                let mut response = Response::default();
                *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                let carried: CarriedError<S::Error> = Arc::new(Mutex::new(Some(error)));
                response.extensions_mut().insert(carried);
                Ok(response)
            }
        })
    }
}

pin_project! {
    /// The future of a [`CatracaService`], where `F` is the inner service's future.
    pub struct ResponseFuture<F: Future> {
        #[pin]
        serving: Serving<Tower, NeverFailingFuture<F>>,
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Send + 'static,
{
    type Output = Result<Response<Body>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = ready!(self.project().serving.poll(context));
        let carried = response.extensions_mut().remove::<CarriedError<E>>();
        Poll::Ready(match carried.and_then(|it| it.lock().ok()?.take()) {
            Some(error) => Err(error),
            None => Ok(response),
        })
    }
}

impl<F: Future> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
