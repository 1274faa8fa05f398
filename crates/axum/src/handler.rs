//! The extractors that a handler takes, and the types that it returns.

use std::convert::Infallible;
use std::ops::Deref;

use axum::body::Body;
use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use catraca_http::__adapter::{Framework, completion, meter_of, missing_claim};
use catraca_http::{ClaimHandle, Completion, Error, Meter, Refusal};
use catraca_tower::__stack::Http;

use crate::Axum;

/// A [`Refusal`] as a handler's error. The layer renders it like its own refusals. `?` converts a
/// `Refusal` or an [`Error`] into this type.
///
/// ```
/// use catraca_axum::{Refusal, Rejection};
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

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let mut response = self.0.to_problem().map(Body::from);
        response.extensions_mut().insert(self.0);
        response
    }
}

/// Extracts the claim on the request's idempotency key. Where the key is optional, take an `Option`
/// of it.
///
/// ```
/// use catraca_axum::RequestClaim;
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
    /// # Errors
    ///
    /// The response is a stream, or the key was completed already.
    pub fn completion(self, response: impl IntoResponse) -> Result<Completion<Response>, Error> {
        let whole = |reply: Response<Vec<u8>>| Http::<Axum>::reply(None, reply.map(Into::into));
        completion::<Http<Axum>, _>(self.0, response.into_response(), whole)
    }
}

impl Deref for RequestClaim {
    type Target = ClaimHandle;

    fn deref(&self) -> &ClaimHandle {
        &self.0
    }
}

impl<S: Sync> FromRequestParts<S> for RequestClaim {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        Ok(Self(
            parts
                .extensions
                .get()
                .cloned()
                .ok_or_else(|| missing_claim(parts.extensions.get()))?,
        ))
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for RequestClaim {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(parts.extensions.get().cloned().map(Self))
    }
}

/// Extracts the request's [`Meter`]. If no metered or concurrent rule applies, the meter has
/// nothing reserved, but is still safe to use. To settle it early, convert it with `Meter::from`.
///
/// ```
/// use catraca_axum::RequestMeter;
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

impl<S: Sync> FromRequestParts<S> for RequestMeter {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        Ok(Self(meter_of(parts.extensions.get())?))
    }
}
