//! Finds and removes headers by name.
//!
//! Servers such as Rails read `Catraca_Account` as `Catraca-Account`. So in every name that is
//! looked for here, `_` and `.` count as `-`.

use http::{HeaderMap, HeaderName};

/// Removes `name` in each of its spellings.
pub(crate) fn remove_like(headers: &mut HeaderMap, name: &HeaderName) {
    remove_where(headers, |other| is_like(other, name.as_str()));
}

pub(crate) fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted: Vec<HeaderName> = headers
        .keys()
        .filter(|it| is_unwanted(it.as_str()))
        .cloned()
        .collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// Whether two lowercase header names are equal, treating `_` and `.` as `-`.
#[inline]
pub(crate) fn is_like(name: &str, other: &str) -> bool {
    name.len() == other.len() && begins_like(name, other)
}

#[inline]
pub(crate) fn begins_like(name: &str, prefix: &str) -> bool {
    let plain = |byte| {
        if matches!(byte, b'_' | b'.') {
            b'-'
        } else {
            byte
        }
    };
    name.len() >= prefix.len()
        && name
            .bytes()
            .zip(prefix.bytes())
            .all(|(one, other)| plain(one) == plain(other))
}
