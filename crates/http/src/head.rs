use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderName;
use http::header::AUTHORIZATION;
use smallvec::SmallVec;

/// The values of one header, in order.
pub type HeaderValues<'a> = SmallVec<[&'a [u8]; 2]>;

/// A request without its body, as a framework shows it.
pub trait Head {
    /// The method, such as `POST`.
    fn method(&self) -> &str;
    /// The whole path, spelled as the framework's router compares it.
    fn path(&self) -> &str;
    /// The query string, still percent-encoded.
    fn query(&self) -> Option<&str>;
    /// All values of the header `name`, which is case-insensitive.
    fn header_values(&self, name: &str) -> HeaderValues<'_>;
    /// The address at the other end of the connection.
    fn peer(&self) -> Option<IpAddr>;

    /// Like `header_values`, for an already parsed name, which a framework may look up faster.
    fn values_of(&self, name: &HeaderName) -> HeaderValues<'_> {
        self.header_values(name.as_str())
    }

    /// The pattern of the route that the framework matched, if the framework exposes it.
    fn route(&self) -> Option<Cow<'_, str>> {
        None
    }

    /// For a logged request, the value that its log line has for an attribute such as `body.model`.
    fn logged(&self, _attribute: &dyn fmt::Display) -> Option<&str> {
        None
    }

    /// Whether the request came over HTTP/2.
    fn is_http2(&self) -> bool {
        false
    }

    /// Whether a `HEAD` request reaches the handler of `GET`.
    fn routes_head_to_get(&self) -> bool {
        false
    }
}

/// A request's method, path and headers, the same under every framework.
#[derive(Clone, Copy)]
pub struct RequestHead<'a>(
    pub(crate) &'a dyn Head,
    pub(crate) Option<&'a ProxySettings>,
);

pub(crate) type ProxySettings = Arc<dyn Any + Send + Sync>;

impl<'a> RequestHead<'a> {
    /// For a proxy's `identify`: the [settings](crate::proxy::ProxyOptions::settings) of the policy
    /// that this request began under.
    pub fn proxy_settings<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.1?.clone().downcast().ok()
    }

    /// The method, such as `POST`.
    pub fn method(&self) -> &'a str {
        self.0.method()
    }

    /// The whole path, without the query.
    pub fn path(&self) -> &'a str {
        self.0.path()
    }

    /// The query, still percent-encoded.
    pub fn query(&self) -> Option<&'a str> {
        self.0.query()
    }

    /// The header's value, if the header appears exactly once and is valid UTF-8.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        single(&self.0.header_values(name))
    }

    /// How many times the header appears.
    pub fn header_count(&self, name: &str) -> usize {
        self.0.header_values(name).len()
    }

    /// The token of `Authorization: Bearer …`.
    pub fn bearer_token(&self) -> Option<&'a str> {
        let credential = single(&self.0.values_of(&AUTHORIZATION))?;
        let (scheme, token) = credential.split_at_checked("Bearer ".len())?;
        (scheme == "Bearer " || scheme.eq_ignore_ascii_case("Bearer ")).then(|| token.trim())
    }
}

/// A header's value, if the header appears exactly once and is valid UTF-8.
#[inline]
pub(crate) fn single<'a>(values: &[&'a [u8]]) -> Option<&'a str> {
    match values {
        [value] => str::from_utf8(value).ok(),
        _ => None,
    }
}

/// Over HTTP/2 a WebSocket opens with a `CONNECT` to its path, where HTTP/1 has a `GET`.
pub(crate) fn opens_websocket_over_http2(head: &dyn Head) -> bool {
    head.method() == "CONNECT" && head.is_http2()
}

/// The method whose handler the request reaches.
pub(crate) fn routed_method(head: &dyn Head) -> &str {
    let is_head_of_get = head.method() == "HEAD" && head.routes_head_to_get();
    if is_head_of_get || opens_websocket_over_http2(head) {
        return "GET";
    }
    head.method()
}

impl fmt::Debug for RequestHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead")
            .field("method", &self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
