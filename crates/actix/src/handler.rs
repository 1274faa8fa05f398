//! The extractors that a handler takes, and the types that it returns.

use std::fmt;
use std::future::{Ready, ready};
use std::ops::Deref;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::{FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError};
use catraca_http::__adapter::{Framework, completion, meter_of, missing_claim};
use catraca_http::{ClaimHandle, Completion, Error, Meter, Refusal};

use crate::Actix;
use crate::convert::Outgoing;

/// A [`Refusal`] as a handler's error. The layer renders it like its own refusals. `?` converts a
/// `Refusal` or an [`Error`] into this type.
///
/// ```
/// use catraca_actix::{Refusal, Rejection};
///
/// async fn charge() -> Result<&'static str, Rejection> {
///     Err(Refusal::new(402, "no_credit", "the balance is too low"))?
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Rejection(Refusal);

impl<E: Into<Refusal>> From<E> for Rejection {
    fn from(refusal: E) -> Self {
        Self(refusal.into())
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = Actix::reply(None, self.0.to_problem().map(Into::into)).response;
        response.extensions_mut().insert(self.0.clone());
        response
    }
}

/// Extracts the claim on the request's idempotency key. Where the key is optional, take an `Option`
/// of it.
///
/// ```
/// use catraca_actix::RequestClaim;
///
/// async fn charge(claim: RequestClaim) -> String {
///     format!("attempt {}, passed on as {}", claim.attempt(), claim.downstream_key())
/// }
/// ```
#[derive(Debug)]
pub struct RequestClaim(ClaimHandle);

impl RequestClaim {
    /// Prepares `response` to be committed with the application's own transaction, by the store's
    /// `commit`.
    ///
    /// An `HttpResponse` is not `Send`, so the completion holds a [`Committed`] instead, which can
    /// be moved into `web::block` and is a `Responder`.
    ///
    /// # Errors
    ///
    /// The response is a stream, or the key was completed already.
    pub fn completion(self, response: HttpResponse) -> Result<Completion<Committed>, Error> {
        completion::<Actix, _>(
            self.0,
            Outgoing {
                request: None,
                response,
            },
            Committed,
        )
    }
}

/// A response that was committed with the application's transaction. Return it from the handler.
#[derive(Debug)]
pub struct Committed(catraca_http::__adapter::WholeResponse);

impl actix_web::Responder for Committed {
    type Body = actix_web::body::BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        Actix::reply(None, self.0.map(Into::into)).response
    }
}

impl Deref for RequestClaim {
    type Target = ClaimHandle;

    fn deref(&self) -> &ClaimHandle {
        &self.0
    }
}

impl FromRequest for RequestClaim {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let extensions = request.extensions();
        ready(
            extensions
                .get()
                .cloned()
                .map(Self)
                .ok_or_else(|| missing_claim(extensions.get()).into()),
        )
    }
}

/// Extracts the request's [`Meter`]. If no metered or concurrent rule applies, the meter has
/// nothing reserved, but is still safe to use. To settle it early, convert it with `Meter::from`.
///
/// ```
/// use catraca_actix::RequestMeter;
///
/// async fn complete(meter: RequestMeter) -> String {
///     let answer = "It depends.".to_owned();
///     meter.record("tokens", 3);
///     answer
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RequestMeter(Meter);

impl From<RequestMeter> for Meter {
    fn from(meter: RequestMeter) -> Self {
        meter.0
    }
}

impl Deref for RequestMeter {
    type Target = Meter;

    fn deref(&self) -> &Meter {
        &self.0
    }
}

impl FromRequest for RequestMeter {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let meter = meter_of(request.extensions().get());
        ready(meter.map(Self).map_err(Rejection::from))
    }
}
