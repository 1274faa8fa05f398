//! What differs between the servers that are built on the `http` crate.

use std::net::IpAddr;

use bytes::Bytes;
use http::{Extensions, Request, Uri};

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A server's type of body, and what it tells of a request.
pub trait Stack: 'static {
    /// That of a body.
    type Error: Into<BoxError> + Send + 'static;
    /// That of requests and responses alike.
    type Body: http_body::Body<Data = Bytes, Error = Self::Error>
        + Default
        + From<Bytes>
        + Send
        + Unpin
        + 'static;

    /// What to do about a request without a peer address.
    const NO_PEER: &str;

    /// Any body as one of this stack.
    fn body(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self::Body;

    /// The same for an error.
    fn error(error: std::io::Error) -> Self::Error;

    /// The address at the other end of the connection.
    fn peer(extensions: &Extensions) -> Option<IpAddr>;

    /// The whole URI.
    fn uri(request: &Request<Self::Body>) -> &Uri {
        request.uri()
    }

    /// The pattern of the route that the router takes, if it tells.
    fn route(_extensions: &Extensions) -> Option<&str> {
        None
    }
}
