//! A copy of a request's head, kept for a custom `render` function or an observer that needs it
//! after the handler has consumed the request.

use std::net::IpAddr;

use crate::head::{Head, HeaderValues};

/// Enough capacity for the head of a typical request, so that copying it allocates once.
const USUAL_BYTES: usize = 512;

/// One buffer holds the method, the path, any query, and then a `name:value` line for each header.
/// This is unambiguous because names contain no colon and values contain no line feed.
#[derive(Clone, Debug)]
pub struct Snapshot {
    bytes: Vec<u8>,
    path_start: usize,
    path_end: usize,
    headers_start: usize,
    peer: Option<IpAddr>,
}

impl Snapshot {
    /// A head without headers yet.
    #[inline]
    pub fn new(method: &str, path: &str, query: Option<&str>, peer: Option<IpAddr>) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        bytes.extend_from_slice(method.as_bytes());
        bytes.extend_from_slice(path.as_bytes());
        if let Some(query) = query {
            bytes.push(b'?');
            bytes.extend_from_slice(query.as_bytes());
        }
        Self {
            path_start: method.len(),
            path_end: method.len() + path.len(),
            headers_start: bytes.len(),
            bytes,
            peer,
        }
    }

    /// Adds one value of a header.
    #[inline]
    pub fn push_header(&mut self, name: &str, value: &[u8]) {
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.push(b':');
        self.bytes.extend_from_slice(value);
        self.bytes.push(b'\n');
    }

    fn text(&self, start: usize, end: usize) -> &str {
        str::from_utf8(&self.bytes[start..end]).unwrap_or_default()
    }
}

impl Head for Snapshot {
    fn method(&self) -> &str {
        self.text(0, self.path_start)
    }

    fn path(&self) -> &str {
        self.text(self.path_start, self.path_end)
    }

    fn query(&self) -> Option<&str> {
        self.text(self.path_end, self.headers_start)
            .strip_prefix('?')
    }

    fn header_values(&self, name: &str) -> HeaderValues<'_> {
        let mut values = HeaderValues::new();
        for line in self.bytes[self.headers_start..].split(|byte| *byte == b'\n') {
            let mut halves = line.splitn(2, |byte| *byte == b':');
            if halves
                .next()
                .is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()))
            {
                values.extend(halves.next());
            }
        }
        values
    }

    fn peer(&self) -> Option<IpAddr> {
        self.peer
    }
}
