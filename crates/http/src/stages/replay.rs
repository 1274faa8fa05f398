//! The format in which a response is stored under an idempotency key.

use std::borrow::Cow;

use catraca::{Error, StoreError, StoreErrorKind};
use catraca_core::__private::{decode, encode};
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::framework::{Trailers, WholeResponse};
use crate::grpc::{self, is_grpc};

/// Trailers are stored after the headers, as headers whose names have this prefix.
const TRAILER: &str = "catraca-trailer-";
#[derive(Serialize, Deserialize)]
struct Stored<Name, B> {
    status: u16,
    headers: Vec<(Name, B)>,
    body: B,
}

/// A whole response, on its way into a store or out of one.
pub(crate) struct ResponseCopy {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Trailers are stored only for gRPC responses.
    pub trailers: HeaderMap,
}

impl ResponseCopy {
    /// A response without a body yet.
    pub fn of_head(status: u16, headers: HeaderMap) -> Self {
        Self {
            status,
            headers,
            body: Vec::new(),
            trailers: HeaderMap::new(),
        }
    }

    /// Copies a response that an operator supplied. A gRPC message must be followed by a status trailer, which
    /// is `OK` unless the headers contain a status.
    pub fn of_whole(response: &http::Response<impl AsRef<[u8]>>) -> Self {
        let mut copy = Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.body().as_ref().to_vec(),
            trailers: HeaderMap::new(),
        };
        if copy.is_grpc() && !copy.body.is_empty() {
            let code = copy.headers.remove(&grpc::STATUS);
            copy.trailers
                .insert(&grpc::STATUS, code.unwrap_or(HeaderValue::from_static("0")));
        }
        copy
    }

    pub fn is_grpc(&self) -> bool {
        let content_type = self.headers.get(CONTENT_TYPE);
        content_type.is_some_and(|it| is_grpc(it.as_bytes()))
    }

    pub fn stored(&self, omitted: &[HeaderName]) -> Vec<u8> {
        self.stored_with(&self.body, omitted)
    }

    pub fn stored_with(&self, body: &[u8], omitted: &[HeaderName]) -> Vec<u8> {
        let mut fields = Vec::from_iter(replayed(&self.headers, "", omitted));
        if !self.trailers.is_empty() && self.is_grpc() {
            fields.extend(replayed(&self.trailers, TRAILER, omitted));
        }
        encode(&Stored {
            status: self.status,
            headers: fields,
            body: serde_bytes::Bytes::new(body),
        })
    }

    pub fn into_response(self) -> WholeResponse {
        let mut reply = WholeResponse::new(self.body);
        *reply.status_mut() = self.status.try_into().unwrap_or_default();
        *reply.headers_mut() = self.headers;
        if !self.trailers.is_empty() {
            reply.extensions_mut().insert(Trailers(self.trailers));
        }
        reply
    }

    pub fn load(bytes: &[u8]) -> Result<Self, Error> {
        let stored: Stored<String, ByteBuf> = decode(bytes)?;
        let corrupt = |error| {
            StoreError::new(StoreErrorKind::Corrupt, "a stored response is corrupt")
                .with_source(error)
        };
        Ok(Self::of_stored(stored).map_err(corrupt)?)
    }

    fn of_stored(stored: Stored<String, ByteBuf>) -> Result<Self, http::Error> {
        let mut copy = Self {
            status: StatusCode::from_u16(stored.status)?.as_u16(),
            headers: HeaderMap::new(),
            body: stored.body.into_vec(),
            trailers: HeaderMap::new(),
        };
        for (name, value) in stored.headers {
            let (fields, name) = match name.strip_prefix(TRAILER) {
                Some(name) if copy.is_grpc() => (&mut copy.trailers, name),
                _ => (&mut copy.headers, &*name),
            };
            fields.try_append(
                HeaderName::try_from(name)?,
                HeaderValue::from_bytes(&value)?,
            )?;
        }
        Ok(copy)
    }
}

/// The headers or trailers to store for a replay, with `prefix` added to each name.
fn replayed<'h>(
    fields: &'h HeaderMap,
    prefix: &'static str,
    omitted: &[HeaderName],
) -> impl Iterator<Item = (Cow<'h, str>, &'h serde_bytes::Bytes)> {
    let connection = fields.get_all(CONNECTION);
    let is_hop_by_hop = move |name: &HeaderName| {
        let lines = connection.iter().filter_map(|line| line.to_str().ok());
        lines
            .flat_map(|line| line.split(','))
            .any(|other| name == other.trim())
    };
    let kept = fields.iter().filter(move |(name, _)| {
        !belongs_to_one_request(name.as_str()) && !omitted.contains(name) && !is_hop_by_hop(name)
    });
    kept.map(move |(name, value)| {
        let name = Cow::from(prefix) + name.as_str();
        (name, serde_bytes::Bytes::new(value.as_bytes()))
    })
}

/// Whether the header is specific to one request or one connection, and so must not be replayed.
fn belongs_to_one_request(name: &str) -> bool {
    let is_of_a_limit = name
        .strip_prefix("x-")
        .unwrap_or(name)
        .starts_with("ratelimit");
    is_of_a_limit
        || matches!(
            name,
            "connection"
                | "content-length"
                | "date"
                | "keep-alive"
                | "proxy-authenticate"
                | "proxy-connection"
                | "request-id"
                | "set-cookie"
                | "te"
                | "traceparent"
                | "trailer"
                | "transfer-encoding"
                | "upgrade"
                | "x-call-cost"
                | "x-correlation-id"
                | "x-credit-remaining"
                | "x-request-id"
        )
}

#[cfg(test)]
mod tests {
    use super::ResponseCopy;

    #[test]
    fn stored_response_is_the_golden_bytes() {
        let golden = b"\x01\xc9\0\x01\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0location\x02\0\0\0\0\0\0\0/1\x02\0\0\0\0\0\0\0ok";
        let copy = ResponseCopy::load(golden).unwrap();
        assert_eq!((copy.status, &copy.body[..]), (201, &b"ok"[..]));
        assert_eq!(copy.stored(&[]), golden);
    }

    #[test]
    fn stored_grpc_response_is_the_golden_bytes() {
        let golden = b"\x01\xc8\0\x02\0\0\0\0\0\0\0\
            \x0c\0\0\0\0\0\0\0content-type\x10\0\0\0\0\0\0\0application/grpc\
            \x1b\0\0\0\0\0\0\0catraca-trailer-grpc-status\x01\0\0\0\0\0\0\x000\
            \x02\0\0\0\0\0\0\0ok";
        let copy = ResponseCopy::load(golden).unwrap();
        assert_eq!(copy.trailers["grpc-status"], "0");
        assert_eq!(copy.stored(&[]), golden);
    }
}
