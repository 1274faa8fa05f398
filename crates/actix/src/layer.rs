use std::future::{Ready, ready};
use std::rc::Rc;

use actix_web::body::MessageBody;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::error::InternalError;
use actix_web::{Error, HttpResponse};
use catraca_http::__adapter::{Adapter, ClaimedRequest, Detach, Half, Next};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::convert::{Incoming, Outgoing};
use crate::{Actix, Catraca};

/// What [`Gate::layer`](crate::Gate::layer) returns, for `wrap`. It holds no state of its own, so every worker can have
/// one.
#[derive(Clone, Debug)]
pub struct CatracaLayer {
    gate: Catraca,
    half: Half,
}

impl Adapter for Actix {
    type Layer = CatracaLayer;

    fn layer(gate: Catraca, half: Half) -> CatracaLayer {
        CatracaLayer { gate, half }
    }
}

/// A service behind a [`CatracaLayer`].
#[derive(Debug)]
pub struct CatracaService<S> {
    layer: CatracaLayer,
    inner: Rc<S>,
}

impl<S, B> Transform<S, ServiceRequest> for CatracaLayer
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = CatracaService<S>;
    type InitError = ();
    type Future = Ready<Result<CatracaService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(CatracaService {
            layer: self.clone(),
            inner: Rc::new(inner),
        }))
    }
}

impl<S, B> Service<ServiceRequest> for CatracaService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<ServiceResponse, Error>>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let CatracaLayer { gate, half } = &self.layer;
        let served = gate.serve(*half, Incoming(request), Inner(self.inner.clone()));
        Box::pin(served.map(|Outgoing { request, response }| match request {
            Some(request) => Ok(ServiceResponse::new(request, response)),
            None => {
                let cause = response
                    .error()
                    .map_or_else(|| response.status().to_string(), Error::to_string);
                Err(InternalError::from_response(cause, response).into())
            }
        }))
    }
}

struct Inner<S>(Rc<S>);

impl<S, B> Next<Actix> for Inner<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Future = LocalBoxFuture<'static, Outgoing>;

    fn call(self, request: Incoming) -> Self::Future {
        Box::pin(self.0.call(request.0).map(|result| match result {
            Ok(response) => {
                let (request, response) = response.map_into_boxed_body().into_parts();
                Outgoing {
                    request: Some(request),
                    response,
                }
            }
            Err(error) => Outgoing {
                request: None,
                response: HttpResponse::from_error(error),
            },
        }))
    }
}

impl<S, B> Detach<Actix> for Inner<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    fn detach(work: Box<ClaimedRequest<Actix, Self>>) {
        actix_web::rt::spawn(work.run());
    }
}
