//! What axum adds to the `http` crate: its body type, the peer address, and its router's original
//! URI and matched route.

use std::net::{IpAddr, SocketAddr};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, MatchedPath, OriginalUri, Request};
use axum::http::{Extensions, Uri};
use catraca_tower::__stack::{BoxError, Stack};

/// Marks a [`Gate`](crate::Gate) as axum's.
#[derive(Debug)]
pub enum Axum {}

impl Stack for Axum {
    type Error = axum::Error;
    type Body = Body;

    const NO_PEER: &str =
        "serve the router with `into_make_service_with_connect_info::<SocketAddr>()`";

    fn body(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
        Body::new(body)
    }

    fn error(error: std::io::Error) -> axum::Error {
        axum::Error::new(error)
    }

    fn peer(extensions: &Extensions) -> Option<IpAddr> {
        let real = extensions
            .get()
            .map(|ConnectInfo::<SocketAddr>(peer)| peer.ip());
        real.or_else(|| {
            extensions
                .get()
                .map(|MockConnectInfo::<SocketAddr>(peer)| peer.ip())
        })
    }

    /// Inside `nest`, the request's own URI has lost its prefix.
    fn uri(request: &Request) -> &Uri {
        match request.extensions().get() {
            Some(OriginalUri(whole)) => whole,
            None => request.uri(),
        }
    }

    fn route(extensions: &Extensions) -> Option<&str> {
        extensions.get().map(MatchedPath::as_str)
    }
}
