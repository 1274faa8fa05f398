//! What makes two requests the same one. Two spellings of a request match, and requests that could parse differently
//! never do. Fingerprints are stored, so none of this may change.

mod json;
mod multipart;

use bytes::Bytes;
use catraca_core::__private::{Digest, digest};
use mime::Mime;

use crate::head::{Head, RequestHead};
use crate::refusal::Refusal;

/// Covers the method, path, query, media type, content coding and body.
#[doc(hidden)]
pub fn fingerprint(head: &dyn Head, body: &Bytes) -> Result<Digest, Refusal> {
    let (mut media_type, coding) = (
        head.header_values("content-type").join(&b'\n'),
        head.header_values("content-encoding").join(&b'\n'),
    );
    let mut parsed = None;
    if let Some(mime) = RequestHead(head)
        .header("content-type")
        .and_then(|text| text.parse::<Mime>().ok())
    {
        let is_json = mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON);
        let is_utf8 = mime
            .get_param(mime::CHARSET)
            .is_none_or(|charset| charset == mime::UTF_8);
        let boundary = mime
            .get_param(mime::BOUNDARY)
            .filter(|_| mime.type_() == mime::MULTIPART);
        parsed = match boundary {
            _ if !coding.is_empty() => None,
            Some(boundary) => multipart::canonical(body, boundary.as_str())?,
            None if is_json && is_utf8 => json::canonical(body)?,
            None => None,
        };
        let is_spelling = |name, value| {
            name == mime::CHARSET && value == mime::UTF_8
                || name == mime::BOUNDARY && parsed.is_some()
        };
        let mut parameters: Vec<_> = mime
            .params()
            .filter(|(name, value)| !is_spelling(*name, *value))
            .collect();
        parameters.sort_by_key(|(name, _)| *name);
        let parameters = parameters
            .iter()
            .flat_map(|(name, value)| [name.as_str(), value.as_str()]);
        media_type = digest(
            "media type",
            [mime.essence_str()]
                .into_iter()
                .chain(parameters)
                .map(str::as_bytes),
        )
        .to_vec();
    }
    let (kind, body) = parsed
        .as_ref()
        .map_or(("bytes", &body[..]), |canonical| ("parsed", canonical));
    let [method, path, query] =
        [head.method(), head.path(), head.query().unwrap_or_default()].map(str::as_bytes);
    Ok(digest(
        kind,
        [method, path, query, &media_type, &coding, body],
    ))
}
