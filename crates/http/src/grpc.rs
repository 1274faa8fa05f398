//! Handles the ways in which gRPC differs from plain HTTP: every response is a 200, and the outcome
//! is in `grpc-status`, which is a header or a trailer.

mod retry_info;

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::head::Head;
use crate::refusal::{Refusal, RefusalKind};

pub(crate) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) static ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
const MEDIA_TYPE: &str = "application/grpc";
const ESCAPED_IN_A_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

const OK: u8 = 0;
const CANCELLED: u8 = 1;
const INVALID_ARGUMENT: u8 = 3;
const DEADLINE_EXCEEDED: u8 = 4;
const NOT_FOUND: u8 = 5;
const ALREADY_EXISTS: u8 = 6;
const PERMISSION_DENIED: u8 = 7;
const RESOURCE_EXHAUSTED: u8 = 8;
const FAILED_PRECONDITION: u8 = 9;
const ABORTED: u8 = 10;
const OUT_OF_RANGE: u8 = 11;
const UNIMPLEMENTED: u8 = 12;
const INTERNAL: u8 = 13;
const UNAVAILABLE: u8 = 14;
const UNAUTHENTICATED: u8 = 16;

/// Whether `request` is a gRPC call. The test is strict because a gRPC refusal is a 200, which a
/// cache or a proxy must never mistake for the response to a plain request.
#[inline]
pub(crate) fn is_call(request: &impl Head) -> bool {
    let has = |name, test: fn(&[u8]) -> bool| request.values_of(name).into_iter().any(test);
    request.method() == "POST"
        && has(&CONTENT_TYPE, is_grpc)
        && (request.is_http2() || has(&TE, |value| value == b"trailers"))
}

/// Whether the content type is gRPC. gRPC-Web does not count, since it puts its trailers in the
/// body.
pub(crate) fn is_grpc(content_type: &[u8]) -> bool {
    let rest = content_type.strip_prefix(MEDIA_TYPE.as_bytes());
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// Maps a `grpc-status` to the equivalent HTTP status, which idempotency keys and refunds then use.
pub(crate) fn http_status(code: &[u8]) -> u16 {
    match parse(code) {
        OK => 200,
        INVALID_ARGUMENT | FAILED_PRECONDITION | OUT_OF_RANGE => 400,
        UNAUTHENTICATED => 401,
        PERMISSION_DENIED => 403,
        NOT_FOUND => 404,
        CANCELLED => 408,
        ALREADY_EXISTS | ABORTED => 409,
        RESOURCE_EXHAUSTED => 429,
        UNIMPLEMENTED => 501,
        UNAVAILABLE => 503,
        DEADLINE_EXCEEDED => 504,
        _ => 500,
    }
}

/// Maps the `grpc-status` in the trailers to an HTTP status. `None` if the outcome is unknown: the
/// trailers have no status, or have one that a server sends when the handler's response is too
/// large.
pub(crate) fn final_status(trailers: Option<&HeaderMap>) -> Option<u16> {
    let code = trailers?.get(&STATUS)?.as_bytes();
    (!matches!(parse(code), OUT_OF_RANGE | RESOURCE_EXHAUSTED)).then(|| http_status(code))
}

/// Whether `code` means that the server could not decompress the call's messages. Use this only for
/// a response that lists the compressions that the server supports.
pub(crate) fn lacks_compression(code: &[u8]) -> bool {
    parse(code) == UNIMPLEMENTED
}

fn parse(code: &[u8]) -> u8 {
    let code = str::from_utf8(code).ok().and_then(|it| it.parse().ok());
    code.unwrap_or(INTERNAL)
}

impl Refusal {
    /// Renders the refusal for a gRPC caller: a status in the headers, and no body. The refusal's
    /// code is in `catraca-code`. Any retry delay is in `grpc-retry-pushback-ms`, and in a
    /// `RetryInfo` among the status details. A tonic handler builds its `Status` with
    /// `Status::from_header_map(refusal.to_grpc().headers())`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use catraca_http::Refusal;
    ///
    /// let response = Refusal::rate_limited(Duration::from_secs(5)).to_grpc();
    /// assert_eq!(response.headers()["grpc-status"], "8");
    /// assert_eq!(response.headers()["grpc-retry-pushback-ms"], "5000");
    /// ```
    pub fn to_grpc(&self) -> http::Response<Vec<u8>> {
        let mut response = http::Response::new(Vec::new());
        let headers = response.headers_mut();
        self.add_headers(headers);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        headers.insert(&STATUS, u16::from(self.grpc_code()).into());
        headers.insert("grpc-message", escaped(self.message()));
        headers.insert("catraca-code", escaped(self.code()));

        let pushback = match self.retry_after() {
            Some(wait) => Some(wait.as_millis().min(i32::MAX as u128) as i32),
            // A negative pushback tells a client not to retry.
            None => (self.grpc_code() == RESOURCE_EXHAUSTED).then_some(-1),
        };
        if let Some(milliseconds) = pushback {
            headers.insert("grpc-retry-pushback-ms", milliseconds.into());
        }
        if let Some(wait) = self.retry_after() {
            let details = retry_info::details(self.grpc_code(), self.message(), wait);
            headers.insert("grpc-status-details-bin", details);
        }
        response
    }

    fn grpc_code(&self) -> u8 {
        if matches!(
            self.kind(),
            RefusalKind::OutcomeUnknown | RefusalKind::NotReplayable
        ) {
            return FAILED_PRECONDITION;
        }
        match self.status() {
            400 => INVALID_ARGUMENT,
            401 => UNAUTHENTICATED,
            403 => PERMISSION_DENIED,
            404 => NOT_FOUND,
            408 | 504 => DEADLINE_EXCEEDED,
            409 => ABORTED,
            413 | 429 => RESOURCE_EXHAUSTED,
            501 => UNIMPLEMENTED,
            502 | 503 => UNAVAILABLE,
            ..500 => FAILED_PRECONDITION,
            500.. => INTERNAL,
        }
    }
}

fn escaped(text: &str) -> HeaderValue {
    let escaped = utf8_percent_encode(text, ESCAPED_IN_A_MESSAGE).to_string();
    HeaderValue::try_from(escaped).expect("it is visible ASCII")
}
