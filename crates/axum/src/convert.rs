//! axum's requests and responses, as the stages see them.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, MatchedPath, OriginalUri, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use axum::response::Response;
use catraca_http::__adapter::{
    Bytes, Download, Framework, Head, HeaderValues, MeteredBody, Reply, Snapshot, Upload,
};
use futures_util::stream::{self, MapErr};
use futures_util::{StreamExt, TryStreamExt};

use crate::body::{Frames, Wrapped};

/// Marks a [`Gate`](crate::Gate) as axum's.
#[derive(Debug)]
pub enum Axum {}

#[derive(Debug)]
pub struct Incoming(pub(crate) Request);

impl Incoming {
    /// Inside `nest`, the request's own URI has lost its prefix.
    fn uri(&self) -> &Uri {
        self.0
            .extensions()
            .get::<OriginalUri>()
            .map_or(self.0.uri(), |original| &original.0)
    }
}

impl Head for Incoming {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn path(&self) -> &str {
        self.uri().path()
    }

    fn query(&self) -> Option<&str> {
        self.uri().query()
    }

    fn header_values(&self, name: &str) -> HeaderValues<'_> {
        self.0
            .headers()
            .get_all(name)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect()
    }

    fn peer(&self) -> Option<IpAddr> {
        let extensions = self.0.extensions();
        let mocked = || {
            extensions
                .get::<MockConnectInfo<SocketAddr>>()
                .map(|peer| peer.0.ip())
        };
        extensions
            .get::<ConnectInfo<SocketAddr>>()
            .map(|peer| peer.ip())
            .or_else(mocked)
    }

    fn route(&self) -> Option<Cow<'_, str>> {
        self.0
            .extensions()
            .get::<MatchedPath>()
            .map(|path| path.as_str().into())
    }

    fn routes_head_to_get(&self) -> bool {
        true
    }
}

impl Framework for Axum {
    type Request = Incoming;
    type Response = Response;
    type Error = axum::Error;
    type RequestBody = BodyDataStream;
    type ResponseBody = MapErr<BodyDataStream, fn(axum::Error) -> std::io::Error>;

    type Frames = Frames;

    const NO_PEER: &str =
        "serve the router with `into_make_service_with_connect_info::<SocketAddr>()`";

    fn snapshot(request: &Incoming) -> Snapshot {
        let mut head = Snapshot::new(request.method(), request.path(), request.query(), None);
        for (name, value) in request.0.headers() {
            head.push_header(name.as_str(), value.as_bytes());
        }
        head
    }

    fn take_request_body(request: &mut Incoming) -> BodyDataStream {
        std::mem::take(request.0.body_mut()).into_data_stream()
    }

    fn put_request_body(request: &mut Incoming, read: Bytes, rest: Option<BodyDataStream>) {
        *request.0.body_mut() = match rest {
            None => read.into(),
            Some(rest) => Body::from_stream(stream::iter([Ok(read)]).chain(rest)),
        };
    }

    fn put_upload(request: &mut Incoming, upload: Upload<BodyDataStream, axum::Error>) {
        *request.0.body_mut() = Body::from_stream(upload);
    }

    fn body_error(error: std::io::Error) -> axum::Error {
        axum::Error::new(error)
    }

    fn insert<T: Clone + Send + Sync + 'static>(request: &mut Incoming, value: T) {
        request.0.extensions_mut().insert(value);
    }

    fn get<T: Clone + Send + Sync + 'static>(request: &Incoming) -> Option<T> {
        request.0.extensions().get().cloned()
    }

    fn reply(_: Option<Incoming>, reply: Reply) -> Response {
        reply.map(Body::from)
    }

    fn replace(mut response: Response, reply: Reply) -> Response {
        let (parts, body) = reply.into_parts();
        *response.status_mut() = parts.status;
        for name in [
            header::CONTENT_TYPE,
            header::CONTENT_LENGTH,
            header::CONTENT_ENCODING,
        ] {
            response.headers_mut().remove(name);
        }
        response.headers_mut().extend(parts.headers);
        response.map(|_| body.into())
    }

    fn status(response: &Response) -> u16 {
        response.status().as_u16()
    }

    fn headers(response: &Response) -> HeaderMap {
        response.headers().clone()
    }

    #[inline(always)]
    fn set_header(response: &mut Response, name: HeaderName, value: HeaderValue) {
        response.headers_mut().insert(name, value);
    }

    #[inline]
    fn take_note<T: Clone + Send + Sync + 'static>(response: &mut Response) -> Option<T> {
        response.extensions_mut().remove()
    }

    fn put_note<T: Clone + Send + Sync + 'static>(response: &mut Response, note: T) {
        response.extensions_mut().insert(note);
    }

    fn wrap_body(response: &mut Response, wrap: impl FnOnce(Frames) -> MeteredBody<Frames>) {
        let body = std::mem::take(response.body_mut());
        *response.body_mut() = Body::new(Wrapped {
            length: body.size_hint().exact(),
            frames: wrap(Frames(body)),
        });
    }

    fn take_response_body(mut response: Response) -> (Response, Self::ResponseBody) {
        let stream = std::mem::take(response.body_mut()).into_data_stream();
        (response, stream.map_err(std::io::Error::other))
    }

    fn put_response_body(response: Response, body: Download) -> Response {
        response.map(|_| match body {
            Download::Whole(bytes) => bytes.into(),
            Download::Stream(mut chunks) => {
                Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)))
            }
        })
    }
}
