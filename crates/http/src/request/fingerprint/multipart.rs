//! A canonical form of a multipart body that ignores the boundary, which clients regenerate for
//! each retry.

use std::convert::Infallible;

use bytes::Bytes;
use catraca_core::__private::digest;
use futures_util::{FutureExt, stream};

use crate::refusal::{Refusal, RefusalKind};

const MAX_PARTS: usize = 1000;

/// One digest for each part, over its headers and content. `None` if the body does not parse.
pub(super) fn canonical(body: &Bytes, boundary: &str) -> Result<Option<Vec<u8>>, Refusal> {
    let chunks = stream::iter([Ok::<_, Infallible>(body.clone())]);
    let mut parts = multer::Multipart::new(chunks, boundary);
    let mut digests = Vec::new();

    // The whole body is in memory, so every future here is ready immediately.
    while let Some(Ok(part)) = parts.next_field().now_or_never() {
        let Some(part) = part else {
            return Ok(Some(digests.concat()));
        };
        if digests.len() == MAX_PARTS {
            return Err(Refusal::of(
                RefusalKind::InvalidRequest,
                format!("the body has more than {MAX_PARTS} parts"),
            ));
        }

        let mut headers: Vec<_> = part
            .headers()
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        headers.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));

        let Some(Ok(content)) = part.bytes().now_or_never() else {
            break;
        };
        let headers = headers
            .iter()
            .flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
        digests.push(digest("part", headers.chain([&content[..]])));
    }
    Ok(None)
}
