//! The ways in which an application may interpret a path.
//!
//! A handler gets its parameters decoded, so it sees `%62ig` as `big`, and `a%2Fb` in the rest of a path as
//! `a/b`. A nested service or a normalising layer may drop slashes. The gate cannot see any of that, so it
//! tries every interpretation.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::hooks::Hooks;

/// One way to take the next segment off a path.
pub(crate) struct Step<'p> {
    /// The segment, still percent-encoded.
    pub segment: &'p str,
    /// The rest of the path after the segment.
    pub rest: &'p str,
}

/// Whether nothing but slashes is left of a path.
#[inline]
pub(crate) fn has_ended(path: &str) -> bool {
    path.bytes().all(|byte| byte == b'/')
}

/// Each way to take the next segment off `path`, the most literal first.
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

/// Percent-decodes `text`, as a handler would receive it.
#[inline]
pub(crate) fn decoded(text: &str) -> Cow<'_, str> {
    if text.contains('%') {
        percent_decode_str(text).decode_utf8_lossy()
    } else {
        text.into()
    }
}

/// `path` without the `;` parameters of its segments, which Tomcat drops.
pub(crate) fn without_parameters(path: &str) -> Cow<'_, str> {
    if !path.contains(';') {
        return path.into();
    }
    let segments = path.split('/').filter_map(|it| it.split(';').next());
    segments.collect::<Vec<_>>().join("/").into()
}

/// `path` without a final extension of letters only, which Rails treats as a format. `None` if it has none.
pub(crate) fn without_extension(path: &str) -> Option<&str> {
    let (rest, extension) = path.trim_end_matches('/').rsplit_once('.')?;
    let is_format = !extension.is_empty() && extension.bytes().all(|it| it.is_ascii_alphabetic());
    is_format.then_some(rest)
}

/// How the text of a route is compared with that of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Case {
    Exact,
    /// Ignores case, as Express does.
    Any,
}

impl Case {
    /// How the application behind a gate with these hooks may compare routes and field names.
    pub fn under(hooks: &Hooks) -> Self {
        if hooks.has_loose_routes {
            Self::Any
        } else {
            Self::Exact
        }
    }

    /// The comparison key of `text`. Two texts match if their keys are equal.
    #[inline]
    pub fn key(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Exact => text.into(),
            Self::Any => text.to_lowercase().into(),
        }
    }

    /// The part of `text` between `prefix` and `suffix`.
    pub fn between<'t>(self, prefix: &str, text: &'t str, suffix: &str) -> Option<&'t str> {
        let (start, rest) = text.split_at_checked(prefix.len())?;
        let (value, end) = rest.split_at_checked(rest.len().checked_sub(suffix.len())?)?;
        (self.key(start) == self.key(prefix) && self.key(end) == self.key(suffix)).then_some(value)
    }
}
