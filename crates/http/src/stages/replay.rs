//! A response as it is stored.

use catraca::{Error, StoreError, StoreErrorKind};
use catraca_core::__private::{decode, encode};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::framework::Reply;

/// These belong to one connection or one request, not to the answer.
const NOT_REPLAYED: &[&str] = &[
    "connection",
    "content-length",
    "date",
    "keep-alive",
    "proxy-authenticate",
    "proxy-connection",
    "request-id",
    "set-cookie",
    "te",
    "traceparent",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-correlation-id",
    "x-request-id",
];

#[derive(Serialize, Deserialize)]
struct Stored<B> {
    status: u16,
    headers: Vec<(String, ByteBuf)>,
    body: B,
}

pub(crate) fn store(
    status: u16,
    headers: &HeaderMap,
    body: &[u8],
    omitted: &[HeaderName],
) -> Vec<u8> {
    let connection = headers
        .get_all("connection")
        .iter()
        .filter_map(|value| value.to_str().ok());
    let hop_by_hop: Vec<_> = connection
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .collect();
    let kept = headers.iter().filter(|(name, _)| {
        let is_limit = name
            .as_str()
            .trim_start_matches("x-")
            .starts_with("ratelimit");
        !is_limit
            && !omitted.contains(name)
            && !NOT_REPLAYED
                .iter()
                .chain(&hop_by_hop)
                .any(|other| name == other)
    });
    let headers = kept
        .map(|(name, value)| (name.to_string(), ByteBuf::from(value.as_bytes())))
        .collect();
    encode(&Stored {
        status,
        headers,
        body: serde_bytes::Bytes::new(body),
    })
}

pub(crate) fn load(bytes: &[u8]) -> Result<Reply, Error> {
    let Stored::<ByteBuf> {
        status,
        headers,
        body,
    } = decode(bytes)?;
    let corrupt = |error: http::Error| {
        StoreError::new(StoreErrorKind::Corrupt, "a stored response is corrupt").with_source(error)
    };
    let mut reply = Reply::new(body.into_vec());
    *reply.status_mut() = StatusCode::from_u16(status).map_err(|error| corrupt(error.into()))?;
    for (name, value) in headers {
        let name = HeaderName::try_from(name).map_err(|error| corrupt(error.into()))?;
        let value = HeaderValue::from_bytes(&value).map_err(|error| corrupt(error.into()))?;
        reply
            .headers_mut()
            .try_append(name, value)
            .map_err(|error| corrupt(error.into()))?;
    }
    Ok(reply)
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_response_is_the_golden_bytes() {
        let golden = b"\x01\xc9\0\x01\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0location\x02\0\0\0\0\0\0\0/1\x02\0\0\0\0\0\0\0ok";
        let reply = super::load(golden).unwrap();
        assert_eq!(
            (reply.status().as_u16(), &reply.body()[..]),
            (201, &b"ok"[..])
        );
        assert_eq!(
            super::store(201, reply.headers(), reply.body(), &[]),
            golden
        );
    }
}
