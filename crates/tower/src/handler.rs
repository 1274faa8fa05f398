//! The helpers that a handler uses to read its request and to refuse it.

use std::ops::Deref;

use bytes::Bytes;
use catraca_http::__adapter::{
    self, Framework, WholeResponse, completion, meter_of, missing_claim,
};
use catraca_http::{ClaimHandle, Completion, Error, Meter, Refusal};
use http::{Extensions, Request, Response};

use crate::convert::{Http, Incoming};
use crate::{Body, Catraca, Tower};

/// Builds the response with which a handler refuses a request. The layer renders it like its own
/// refusals.
///
/// ```
/// use catraca_tower::{Body, Refusal, reject};
///
/// fn charge() -> http::Response<Body> {
///     reject(Refusal::new(402, "no_credit", "the balance is too low"))
/// }
/// ```
pub fn reject(refusal: impl Into<Refusal>) -> Response<Body> {
    let refusal = refusal.into();
    let mut response = refusal.to_problem().map(|body| Bytes::from(body).into());
    response.extensions_mut().insert(refusal);
    response
}

/// Reads a request's whole body, subject to the gate's `max_buffered_body`, `body_timeout` and
/// memory budget. The request keeps its body.
///
/// ```
/// use catraca_tower::{Body, Catraca, Refusal, read_body};
///
/// async fn length(gate: &Catraca, request: &mut http::Request<Body>) -> Result<usize, Refusal> {
///     Ok(read_body(gate, request).await?.len())
/// }
/// ```
///
/// # Errors
///
/// The same refusal as when a rule reads the body: the body is too large, too slow or truncated, or
/// the memory budget is exhausted.
pub async fn read_body(gate: &Catraca, request: &mut Request<Body>) -> Result<Bytes, Refusal> {
    let mut incoming = Incoming::<Tower>(std::mem::take(request));
    let body = __adapter::read_body(gate, &mut incoming).await;
    *request = incoming.0;
    body
}

/// A request's [`Meter`]. If no metered or concurrent rule applies, the meter has nothing reserved,
/// but is still safe to use.
///
/// ```
/// use catraca_tower::{Body, Refusal, RequestMeter};
///
/// fn complete(request: &http::Request<Body>) -> Result<&'static str, Refusal> {
///     RequestMeter::of(request.extensions())?.record("tokens", 3);
///     Ok("It depends.")
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RequestMeter(Meter);

impl RequestMeter {
    /// Gets the meter from a request's extensions.
    ///
    /// # Errors
    ///
    /// The request has passed no gate.
    pub fn of(extensions: &Extensions) -> Result<Self, Refusal> {
        meter_of(extensions.get()).map(Self)
    }
}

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

/// The claim on a request's idempotency key.
///
/// ```
/// use catraca_tower::{Body, Refusal, RequestClaim};
///
/// fn key_for_the_provider(request: &http::Request<Body>) -> Result<String, Refusal> {
///     Ok(RequestClaim::of(request.extensions())?.downstream_key())
/// }
/// ```
#[derive(Debug)]
pub struct RequestClaim(ClaimHandle);

impl RequestClaim {
    /// Gets the claim from a request's extensions.
    ///
    /// # Errors
    ///
    /// The request has no key, or no idempotency rule covers it.
    pub fn of(extensions: &Extensions) -> Result<Self, Refusal> {
        let handle = extensions.get().cloned();
        handle
            .map(Self)
            .ok_or_else(|| missing_claim(extensions.get()))
    }

    /// Prepares `response` to be committed with the application's own transaction, by the store's
    /// `commit`.
    ///
    /// # Errors
    ///
    /// The response is a stream, or the key was completed already.
    pub fn completion(self, response: Response<Body>) -> Result<Completion<Response<Body>>, Error> {
        let whole = |reply: WholeResponse| Http::<Tower>::reply(None, reply.map(Into::into));
        completion::<Http<Tower>, _>(self.0, response, whole)
    }
}

impl Deref for RequestClaim {
    type Target = ClaimHandle;

    fn deref(&self) -> &ClaimHandle {
        &self.0
    }
}
