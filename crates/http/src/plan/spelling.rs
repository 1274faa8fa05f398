//! The ways in which an application may read a path.
//!
//! A handler gets its parameters decoded, so `%62ig` is `big` to it, and `a%2Fb` in the rest of a path is `a/b`. A nested
//! service or a normalising layer may drop slashes. The gate cannot see those, so it tries every reading.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// One way to take the next segment off a path.
pub(crate) struct Step<'p> {
    /// Still encoded.
    pub segment: &'p str,
    /// The path after it.
    pub rest: &'p str,
}

/// Whether nothing but slashes is left of a path.
#[inline]
pub(crate) fn has_ended(path: &str) -> bool {
    path.bytes().all(|byte| byte == b'/')
}

/// Each way to take the next segment off `path`, the plainest first.
#[inline]
pub(crate) fn steps(path: &str) -> impl Iterator<Item = Step<'_>> {
    let tidy = path.trim_start_matches('/');
    let end = tidy.bytes().position(|byte| byte == b'/');
    let (segment, rest) = tidy.split_at(end.unwrap_or(tidy.len()));

    let whole = (!segment.is_empty()).then_some(Step { segment, rest });
    let up_to_encoded_slash = encoded_slash(segment).map(|slash| Step {
        segment: &tidy[..slash],
        rest: &tidy[slash + "%2F".len()..],
    });
    // axum lets a parameter be empty.
    let between_two_slashes = path.starts_with("//").then(|| Step {
        segment: "",
        rest: &path[1..],
    });
    whole
        .into_iter()
        .chain(up_to_encoded_slash)
        .chain(between_two_slashes)
}

#[inline]
fn encoded_slash(segment: &str) -> Option<usize> {
    let mut triples = segment.as_bytes().windows(3);
    triples.position(|triple| matches!(triple, b"%2F" | b"%2f"))
}

/// As a handler gets it.
#[inline]
pub(crate) fn decoded(text: &str) -> Cow<'_, str> {
    if text.contains('%') {
        percent_decode_str(text).decode_utf8_lossy()
    } else {
        text.into()
    }
}
