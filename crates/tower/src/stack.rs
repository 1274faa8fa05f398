//! What differs between the servers that are built on the `http` crate.

use std::net::IpAddr;

use bytes::Bytes;
use http::{Extensions, Request, Uri};

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A server's body type, and how to get a request's peer address, URI and route from that server.
pub trait Stack: 'static {
    /// The error type of `Body`.
    type Error: Into<BoxError> + Send + 'static;
    /// The body type of both requests and responses.
    type Body: http_body::Body<Data = Bytes, Error = Self::Error>
        + Default
        + From<Bytes>
        + Send
        + Unpin
        + 'static;

    /// The advice to put in the error message when a request has no peer address.
    const NO_PEER: &str;

    /// Converts any body into this stack's body type.
    fn body(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self::Body;

    /// Converts an I/O error into this stack's error type.
    fn error(error: std::io::Error) -> Self::Error;

    /// The address at the other end of the connection.
    fn peer(extensions: &Extensions) -> Option<IpAddr>;

    /// The whole URI.
    fn uri(request: &Request<Self::Body>) -> &Uri {
        request.uri()
    }

    /// The pattern of the route that the router matched, if the router exposes it.
    fn route(_extensions: &Extensions) -> Option<&str> {
        None
    }
}
