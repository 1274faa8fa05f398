//! Reads a request's body into memory, subject to a size limit, a timeout and a memory budget that
//! all requests share.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};

use crate::framework::Request;
use crate::head::{Head, single};
use crate::refusal::{Refusal, RefusalKind};
use crate::request::budget::BudgetAccount;

pub(crate) fn declared_length(head: &dyn Head) -> Option<usize> {
    let chunked = !head.values_of(&TRANSFER_ENCODING).is_empty();
    match single(&head.values_of(&CONTENT_LENGTH)) {
        _ if chunked => None,
        Some(length) => length.parse().ok(),
        None => matches!(head.method(), "GET" | "HEAD").then_some(0),
    }
}

pub(crate) fn too_large(limit: usize) -> Refusal {
    Refusal::of(
        RefusalKind::BodyTooLarge,
        format!("the request body is above the limit of {limit} bytes"),
    )
}

/// Reads the whole body. The body is put back into the request, even if reading fails.
pub(crate) async fn read(
    request: &mut impl Request,
    limit: usize,
    timeout: Duration,
    account: BudgetAccount,
) -> Result<Bytes, Refusal> {
    let expected = declared_length(request).unwrap_or(limit);
    if expected > limit {
        return Err(too_large(limit));
    }
    let mut stream = request.take_body();
    let mut buffer = account.request_buffer();
    let reading = async {
        while let Some(chunk) = stream.next().await {
            let chunk = chunk.map_err(|_| {
                Refusal::of(
                    RefusalKind::InvalidRequest,
                    "the request body was cut short",
                )
            })?;
            let granted = buffer.push(&chunk, expected);
            if buffer.as_ref().len() > limit {
                return Err(too_large(limit));
            } else if !granted {
                return Err(Refusal::of(
                    RefusalKind::Overloaded,
                    "too many request bodies are being read",
                ));
            }
        }
        Ok(())
    };
    let slow = |_| {
        Err(Refusal::of(
            RefusalKind::BodyTimeout,
            format!("the request body took longer than {timeout:?}"),
        ))
    };
    let result = tokio::time::timeout(timeout, reading)
        .await
        .unwrap_or_else(slow);
    let bytes = Bytes::from_owner(buffer);
    request.put_body(bytes.clone(), result.is_err().then_some(stream));
    result.map(|()| bytes)
}
