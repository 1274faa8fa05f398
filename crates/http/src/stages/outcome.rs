//! Pure functions that derive a response's outcome from its status and from how its body ended.

use catraca::__private::Outcome;
use http::HeaderMap;

use crate::grpc;
use crate::head::Head;
use crate::plan::routing::spelling::decoded;

/// How a response's body ended.
#[derive(Clone, Copy)]
pub(crate) enum BodyEnd<'t> {
    /// The body ended normally, perhaps with trailers.
    Clean(Option<&'t HeaderMap>),
    /// The body failed or panicked, or a proxy has given up on it.
    Broken,
    /// The server dropped the body, as it does when the caller disconnects.
    Dropped,
}

/// What is known of a response before its body ends.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub by_status: Outcome,
    /// The response is gRPC, and its status will come in a trailer.
    pub awaits_grpc_status: bool,
    /// Some of the output that the caller pays for has been read.
    pub has_output: bool,
    /// A proxy has found an error in the body.
    pub has_error: bool,
    /// The caller has hung up, or has stopped reading for a while.
    pub is_unread: bool,
}

pub(crate) fn of_status(status: u16) -> Outcome {
    match status {
        ..400 => Outcome::Success,
        // Timeout middleware answers 408 once it has cut a handler short.
        408 | 504 => Outcome::NoAnswer,
        400..500 => Outcome::Rejected,
        500.. => Outcome::Failure,
    }
}

impl Progress {
    pub fn outcome(self, end: BodyEnd<'_>) -> Outcome {
        let of_end = match end {
            _ if self.by_status != Outcome::Success => return self.by_status,
            _ if self.has_error => Outcome::Failure,
            BodyEnd::Broken => Outcome::NoAnswer,
            BodyEnd::Clean(trailers) if self.awaits_grpc_status => {
                grpc::final_status(trailers).map_or(Outcome::NoAnswer, of_status)
            }
            BodyEnd::Clean(_) | BodyEnd::Dropped => Outcome::Success,
        };
        match of_end {
            _ if of_end == Outcome::Success || !self.has_output => of_end,
            _ if self.is_unread => Outcome::PartialUnread,
            _ => Outcome::Partial,
        }
    }
}

/// The parts of a request that show whether a redirect asks for the same request again. They are copied because
/// the handler consumes the request.
pub(crate) struct Target {
    is_get_or_head: bool,
    path: Box<str>,
    query: Box<str>,
}

impl Target {
    pub fn of(head: &dyn Head) -> Self {
        Self {
            is_get_or_head: matches!(head.method(), "GET" | "HEAD"),
            path: head.path().into(),
            query: head.query().unwrap_or_default().into(),
        }
    }

    /// Whether the response is a redirect that asks the client to repeat this request. Any other redirect is a
    /// real result, such as one that points to a file that the call has created.
    pub fn is_sent_again(&self, status: u16, location: Option<&[u8]>) -> bool {
        match status {
            307 | 308 if !self.is_get_or_head => true,
            301 | 307 | 308 => location.is_some_and(|it| self.differs_by_slash(it)),
            _ => false,
        }
    }

    fn differs_by_slash(&self, location: &[u8]) -> bool {
        let Ok(location) = http::Uri::try_from(location) else {
            return false;
        };
        let (own, other) = (decoded(&self.path), decoded(location.path()));
        let adds_slash = |from: &str, to: &str| to.strip_suffix('/') == Some(from);
        (adds_slash(&own, &other) || adds_slash(&other, &own))
            && decoded(location.query().unwrap_or_default()) == decoded(&self.query)
    }
}
