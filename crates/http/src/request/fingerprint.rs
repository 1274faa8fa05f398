//! Request fingerprints, which decide whether a retry is the same request. Equivalent encodings of
//! a request match, and requests that could parse differently never do. Fingerprints are stored, so
//! the algorithm must not change.

mod json;
mod multipart;

use std::sync::LazyLock;

use bytes::Bytes;
use catraca_core::__private::{Digest, digest};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use mime::Mime;

use crate::head::{Head, single};
use crate::refusal::Refusal;

/// Most bodies have this media type, so it is parsed and hashed only once.
static JSON: LazyLock<MediaType> = LazyLock::new(|| MediaType::new(mime::APPLICATION_JSON));

struct MediaType {
    mime: Mime,
    /// The media type's digest, for a body that has a canonical form.
    of_parsed_body: Digest,
}

impl MediaType {
    fn new(mime: Mime) -> Self {
        Self {
            of_parsed_body: canonical_media_type(&mime, true),
            mime,
        }
    }
}

/// Hashes the request's method, path, query, media type, content coding and body.
pub fn fingerprint(head: &dyn Head, body: &Bytes) -> Result<Digest, Refusal> {
    let coding = head.values_of(&CONTENT_ENCODING).join(&b'\n');
    let content_types = head.values_of(&CONTENT_TYPE);
    let read;
    let media_type = match single(&content_types) {
        Some("application/json") => Some(&*JSON),
        text => {
            read = text.and_then(|it| it.parse().ok()).map(MediaType::new);
            read.as_ref()
        }
    };
    let parsed = match media_type {
        Some(media_type) if coding.is_empty() => canonical_body(&media_type.mime, body)?,
        _ => None,
    };

    let media_type: &[u8] = match media_type {
        Some(media_type) if parsed.is_some() => &media_type.of_parsed_body,
        Some(media_type) => &canonical_media_type(&media_type.mime, false),
        None => &content_types.join(&b'\n'),
    };
    let (kind, body) = match &parsed {
        Some(canonical) => ("parsed", &canonical[..]),
        None => ("bytes", &body[..]),
    };

    let method = head.method().as_bytes();
    let path = head.path().as_bytes();
    let query = head.query().unwrap_or_default().as_bytes();
    Ok(digest(
        kind,
        [method, path, query, media_type, &coding, body],
    ))
}

/// The canonical form of a JSON or multipart body. `None` for a body that is compared byte for
/// byte.
fn canonical_body(mime: &Mime, body: &Bytes) -> Result<Option<Vec<u8>>, Refusal> {
    if mime.type_() == mime::MULTIPART
        && let Some(boundary) = mime.get_param(mime::BOUNDARY)
    {
        return multipart::canonical(body, boundary.as_str());
    }

    let is_json = mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON);
    let is_utf8 = mime
        .get_param(mime::CHARSET)
        .is_none_or(|it| it == mime::UTF_8);
    if is_json && is_utf8 {
        return json::canonical(body);
    }
    Ok(None)
}

/// Hashes the media type without the parameters that do not affect meaning: a UTF-8 charset, and
/// the boundary of a parsed body.
fn canonical_media_type(mime: &Mime, is_parsed: bool) -> Digest {
    let mut parameters: Vec<_> = mime.params().collect();
    parameters.retain(|(name, value)| {
        let is_default_charset = *name == mime::CHARSET && *value == mime::UTF_8;
        let is_spent_boundary = *name == mime::BOUNDARY && is_parsed;
        !is_default_charset && !is_spent_boundary
    });
    parameters.sort_by_key(|(name, _)| *name);

    let parameters = parameters
        .iter()
        .flat_map(|(name, value)| [name.as_str(), value.as_str()]);
    let parts = std::iter::once(mime.essence_str()).chain(parameters);
    digest("media type", parts.map(str::as_bytes))
}
