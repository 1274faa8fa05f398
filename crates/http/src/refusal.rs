use std::sync::Arc;
use std::time::Duration;

use catraca::books::Shortfall;
use catraca::{Error, ErrorKind};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::Serialize;

/// An error response that a request gets instead of its handler's response. The application can
/// raise one too, and all are rendered by [one function](crate::GateBuilder::render). A handler
/// returns one as its adapter's `Rejection`.
///
/// ```
/// use std::time::Duration;
/// use catraca_http::Refusal;
///
/// let own = Refusal::new(402, "no_credit", "the balance is too low");
/// let slow_down = Refusal::rate_limited(Duration::from_secs(5));
/// assert_eq!(slow_down.to_problem().headers()["retry-after"], "5");
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
#[must_use]
pub struct Refusal(Box<Parts>);

#[derive(Clone, Debug)]
struct Parts {
    kind: RefusalKind,
    status: StatusCode,
    code: &'static str,
    message: String,
    retry_after: Option<Duration>,
    waited: Duration,
    rules: Vec<Arc<str>>,
    headers: HeaderMap,
    shortfall: Option<Shortfall>,
    has_error_member: bool,
}

/// Why a request was refused, with the default status and code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// 429 `rate_limited`, with `Retry-After`.
    RateLimited,
    /// 429 `never_fits`: the cost is above the limit, or an array is too long. Waiting cannot help.
    NeverFits,
    /// 400 `idempotency_key_missing`.
    KeyMissing,
    /// 400 `idempotency_key_invalid`: the key is empty, is sent twice or does not match the
    /// required format.
    KeyInvalid,
    /// 422 `idempotency_key_reused`, with a different request.
    KeyReused,
    /// 409 `idempotency_in_progress`, with `Retry-After`.
    InProgress,
    /// 409 `idempotency_outcome_unknown`: the key is held for an operator.
    OutcomeUnknown,
    /// 409 `idempotency_not_replayable`: the work is done, but its response was not kept.
    NotReplayable,
    /// 400 `invalid_request`: a header or field that a rule needs is missing or unreadable.
    InvalidRequest,
    /// 413 `body_too_large`.
    BodyTooLarge,
    /// 408 `body_timeout`.
    BodyTimeout,
    /// 503 `store_unavailable`, with `Retry-After`.
    Unavailable,
    /// 503 `overloaded`, with `Retry-After`.
    Overloaded,
    /// 500 `misconfigured`: the application's set-up is wrong, and the message names the fix.
    Misconfigured,
    /// 500 `internal_error`: the handler panicked, or stored data is unreadable.
    Internal,
    /// A refusal that the application created with [`Refusal::new`].
    Application,
    /// 429 `too_many_concurrent`, with `Retry-After: 1`.
    TooManyConcurrent,
    /// 429 `blocked`, by an operator, with `Retry-After` until the block ends.
    Blocked,
    /// 402 `insufficient_balance`, with `Retry-After: 1` if the shortfall is due only to the holds
    /// of running calls.
    InsufficientBalance,
    /// 400 `no_price`: the route has prices, but the request meets none of their conditions.
    NoPrice,
    /// 401 `unauthorized`: the request has a price, and its caller has not signed in.
    Unauthorized,
    /// 409 `id_reused`: the id of a credit, a debit or a job was used for something else.
    IdReused,
    /// 402 `no_balance`: the request has a price, and no balance covers it.
    NoBalance,
    /// 404 `not_found`: the books know no call or job with that id.
    NotFound,
}

impl Refusal {
    /// Creates an application-defined refusal. A status outside 100 to 999 becomes 500.
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self::of(RefusalKind::Application, message)
            .with_status(status)
            .with_code(code)
    }

    /// Creates a 429 `rate_limited`, like the one that a rate limit returns.
    pub fn rate_limited(retry_after: Duration) -> Self {
        Self::of(RefusalKind::RateLimited, "too many requests").with_retry_after(retry_after)
    }

    pub(crate) fn of(kind: RefusalKind, message: impl Into<String>) -> Self {
        use RefusalKind::*;
        let (status, code) = match kind {
            RateLimited => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
            NeverFits => (StatusCode::TOO_MANY_REQUESTS, "never_fits"),
            TooManyConcurrent => (StatusCode::TOO_MANY_REQUESTS, "too_many_concurrent"),
            Blocked => (StatusCode::TOO_MANY_REQUESTS, "blocked"),
            InsufficientBalance => (StatusCode::PAYMENT_REQUIRED, "insufficient_balance"),
            NoBalance => (StatusCode::PAYMENT_REQUIRED, "no_balance"),
            NotFound => (StatusCode::NOT_FOUND, "not_found"),
            NoPrice => (StatusCode::BAD_REQUEST, "no_price"),
            Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            IdReused => (StatusCode::CONFLICT, "id_reused"),
            KeyMissing => (StatusCode::BAD_REQUEST, "idempotency_key_missing"),
            KeyInvalid => (StatusCode::BAD_REQUEST, "idempotency_key_invalid"),
            KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused"),
            InProgress => (StatusCode::CONFLICT, "idempotency_in_progress"),
            OutcomeUnknown => (StatusCode::CONFLICT, "idempotency_outcome_unknown"),
            NotReplayable => (StatusCode::CONFLICT, "idempotency_not_replayable"),
            InvalidRequest => (StatusCode::BAD_REQUEST, "invalid_request"),
            BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            BodyTimeout => (StatusCode::REQUEST_TIMEOUT, "body_timeout"),
            Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
            Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Misconfigured => (StatusCode::INTERNAL_SERVER_ERROR, "misconfigured"),
            Internal | Application => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        };
        let retry_after = matches!(
            kind,
            InProgress | Unavailable | Overloaded | TooManyConcurrent
        )
        .then_some(Duration::from_secs(1));
        Self(Box::new(Parts {
            kind,
            status,
            code,
            message: message.into(),
            retry_after,
            waited: Duration::ZERO,
            rules: Vec::new(),
            headers: HeaderMap::new(),
            shortfall: None,
            has_error_member: false,
        }))
    }

    fn of_shortfall(shortfall: &Shortfall, error: &Error) -> Self {
        let refusal = Self::of(RefusalKind::InsufficientBalance, error.to_string());
        let mut refusal = refusal.by_rule(&shortfall.balance().into());
        refusal.0.shortfall = Some(shortfall.clone());
        shortfall
            .retry_after()
            .into_iter()
            .fold(refusal, Self::with_retry_after)
    }

    /// Changes the status.
    pub fn with_status(mut self, status: u16) -> Self {
        self.0.status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        self
    }

    /// Changes the code.
    pub fn with_code(mut self, code: &'static str) -> Self {
        self.0.code = code;
        self
    }

    /// Sets `Retry-After`, rounded up to whole seconds and at least 1.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(Duration::from_secs(whole_seconds(wait).max(1)));
        self
    }

    /// Adds a header, such as `WWW-Authenticate`.
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.append(name, value);
        self
    }

    /// Adds an `error` member, with a `message`, a `type` and the `code`, to the refusal's
    /// [problem document](Self::to_problem). OpenAI's and Anthropic's clients show only that
    /// member.
    pub fn with_error_member(mut self) -> Self {
        self.0.has_error_member = true;
        self
    }

    pub(crate) fn by_rule(mut self, rule: &Arc<str>) -> Self {
        self.0.rules.push(rule.clone());
        self
    }

    pub(crate) fn after_waiting(mut self, waited: Duration) -> Self {
        self.0.waited = waited;
        self
    }

    pub(crate) fn waited(&self) -> Duration {
        self.0.waited
    }

    /// Whether retrying is pointless, even though the status may suggest a retry.
    pub(crate) fn is_final(&self) -> bool {
        use RefusalKind::*;
        matches!(self.0.kind, NeverFits | OutcomeUnknown | NotReplayable)
    }

    /// Why the request was refused.
    pub fn kind(&self) -> RefusalKind {
        self.0.kind
    }

    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.0.status.as_u16()
    }

    /// A stable, machine-readable code. It is static, so it is safe to use as a metric label.
    pub fn code(&self) -> &'static str {
        self.0.code
    }

    /// A human-readable message. For a limit it gives the count and the period.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How long the caller should wait, if waiting helps.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The names of the rules that refused, the one with the longest wait first.
    pub fn rules(&self) -> impl Iterator<Item = &str> {
        self.0.rules.iter().map(|rule| &**rule)
    }

    /// For `insufficient_balance`: which balance had too little, what was needed and what was available.
    pub fn shortfall(&self) -> Option<&Shortfall> {
        self.0.shortfall.as_ref()
    }

    /// The default rendering: an RFC 9457 problem document with a `code` member. A 429 names its
    /// rules in `violated-policies`, and a lack of credit has `balance`, `needed` and `available`.
    pub fn to_problem(&self) -> http::Response<Vec<u8>> {
        let Parts {
            status,
            code,
            message,
            ..
        } = &*self.0;
        let title = status.canonical_reason().unwrap_or("Error");
        let mut problem = serde_json::json!({
            "type": "about:blank",
            "title": title,
            "status": status.as_u16(),
            "detail": message,
            "code": code,
        });
        if *status == StatusCode::TOO_MANY_REQUESTS && !self.0.rules.is_empty() {
            problem["violated-policies"] = self.rules().collect();
        }
        if let Some(shortfall) = self.shortfall() {
            problem["balance"] = shortfall.balance().into();
            problem["needed"] = shortfall.needed().to_string().into();
            problem["available"] = shortfall.available().to_string().into();
        }
        if self.0.has_error_member {
            let kind = error_type(*status);
            problem["error"] =
                serde_json::json!({ "message": message, "type": kind, "code": code });
        }

        let mut response = self.to_json(&problem);
        response.headers_mut().insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        response
    }

    /// A response with this refusal's status and headers, and `envelope` as its JSON body.
    pub fn to_json(&self, envelope: &impl Serialize) -> http::Response<Vec<u8>> {
        let mut response = http::Response::new(serde_json::to_vec(envelope).unwrap_or_default());
        *response.status_mut() = self.0.status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.add_headers(response.headers_mut());
        response
    }

    pub(crate) fn add_headers(&self, headers: &mut HeaderMap) {
        headers.extend(self.0.headers.clone());
        if let Some(wait) = self.0.retry_after {
            headers.insert(RETRY_AFTER, wait.as_secs().into());
        }
    }
}

/// The store's error text is left out of the message, since it may reveal the store's host. The
/// observer receives that text.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::InsufficientBalance(shortfall) => return Self::of_shortfall(shortfall, &error),
            Error::NotFound(_) => RefusalKind::NotFound,
            Error::IdReused => RefusalKind::IdReused,
            Error::InProgress | Error::Lost => RefusalKind::InProgress,
            Error::NeverFits => RefusalKind::NeverFits,
            Error::KeyReused => RefusalKind::KeyReused,
            Error::OutcomeUnknown => RefusalKind::OutcomeUnknown,
            Error::NotReplayable => RefusalKind::NotReplayable,
            _ => RefusalKind::Misconfigured,
        };
        let (kind, message) = match error.kind() {
            ErrorKind::Unavailable => (RefusalKind::Unavailable, "the store is unavailable"),
            ErrorKind::Overloaded => (RefusalKind::Overloaded, "the service is overloaded"),
            ErrorKind::Misconfigured => (
                RefusalKind::Misconfigured,
                "the store is not set up correctly: the service's log has the cause",
            ),
            ErrorKind::Unreadable => (RefusalKind::Internal, "stored data cannot be read"),
            ErrorKind::Database => (
                RefusalKind::Internal,
                "the database refused the transaction",
            ),
            _ => return Self::of(kind, error.to_string()),
        };
        Self::of(kind, message)
    }
}

/// The error `type` that LLM providers use for this status.
fn error_type(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    }
}

/// Rounds `wait` up to whole seconds, so that a caller who waits that long does not retry too
/// early.
pub(crate) fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs()
        .saturating_add((wait.subsec_nanos() > 0).into())
}
