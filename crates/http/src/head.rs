use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use http::HeaderMap;
use smallvec::SmallVec;

#[doc(hidden)]
pub type HeaderValues<'a> = SmallVec<[&'a [u8]; 2]>;

/// A request without its body, as a framework shows it.
#[doc(hidden)]
pub trait Head {
    fn method(&self) -> &str;
    /// The whole path, spelled as the framework's router compares it.
    fn path(&self) -> &str;
    fn query(&self) -> Option<&str>;
    fn header_values(&self, name: &str) -> HeaderValues<'_>;
    fn headers(&self) -> HeaderMap;
    fn peer(&self) -> Option<IpAddr>;

    /// The pattern of the route that the framework takes, if it tells.
    fn route(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn routes_head_to_get(&self) -> bool {
        false
    }
}

/// A request's method, path and headers, the same under every framework.
#[derive(Clone, Copy)]
pub struct RequestHead<'a>(pub(crate) &'a dyn Head);

impl<'a> RequestHead<'a> {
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

    /// The header's value, if it comes exactly once and is UTF-8.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        match self.0.header_values(name)[..] {
            [value] => str::from_utf8(value).ok(),
            _ => None,
        }
    }

    /// The token of `Authorization: Bearer …`.
    pub fn bearer_token(&self) -> Option<&'a str> {
        let (scheme, token) = self.header("authorization")?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    }
}

impl fmt::Debug for RequestHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead")
            .field("method", &self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}

/// A head that outlives its request.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub method: String,
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    pub peer: Option<IpAddr>,
}

impl Snapshot {
    pub fn of(head: &dyn Head) -> Self {
        let (method, path, query) = (
            head.method().into(),
            head.path().into(),
            head.query().map(Into::into),
        );
        Self {
            method,
            path,
            query,
            headers: head.headers(),
            peer: head.peer(),
        }
    }
}

impl Head for Snapshot {
    fn method(&self) -> &str {
        &self.method
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn query(&self) -> Option<&str> {
        self.query.as_deref()
    }

    fn header_values(&self, name: &str) -> HeaderValues<'_> {
        self.headers
            .get_all(name)
            .iter()
            .map(|value| value.as_bytes())
            .collect()
    }

    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn peer(&self) -> Option<IpAddr> {
        self.peer
    }
}
