//! Reading a request's body into memory, within a size, a deadline and a budget that all requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;

use crate::framework::Framework;
use crate::head::Head;
use crate::{Refusal, RefusalKind, RequestHead};

/// The bytes that may still be buffered.
#[derive(Debug)]
pub(crate) struct Budget(pub AtomicUsize);

/// Part of the budget, given back when the last reference to the bytes goes.
struct Held {
    bytes: Vec<u8>,
    charged: usize,
    budget: Arc<Budget>,
}

impl Held {
    /// The budget is spent as bytes arrive, or a declared length alone could use it up.
    fn push(&mut self, chunk: &[u8], expected: usize) -> bool {
        let needed = self.bytes.len() + chunk.len();
        let mut granted = true;
        if needed > self.charged {
            let capacity = needed.max((self.charged * 2).min(expected));
            let more = capacity - self.charged;
            granted = self
                .budget
                .0
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(more))
                .is_ok();
            if granted {
                self.charged = capacity;
                self.bytes.reserve_exact(capacity - self.bytes.len());
            }
        }
        // Kept in any case: under a shadow rule the handler still gets the whole body.
        self.bytes.extend_from_slice(chunk);
        granted
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.charged, Relaxed);
    }
}

pub(crate) fn declared_length(head: &dyn Head) -> Option<usize> {
    let chunked = !head.header_values("transfer-encoding").is_empty();
    match RequestHead(head).header("content-length") {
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

/// Whatever the result, the request keeps its body.
pub(crate) async fn read<F: Framework>(
    request: &mut F::Request,
    limit: usize,
    patience: Duration,
    budget: &Arc<Budget>,
) -> Result<Bytes, Refusal> {
    let expected = declared_length(request).unwrap_or(limit);
    if expected > limit {
        return Err(too_large(limit));
    }
    let (mut stream, mut held) = (
        F::take_request_body(request),
        Held {
            bytes: Vec::new(),
            charged: 0,
            budget: budget.clone(),
        },
    );
    let reading = async {
        while let Some(chunk) = stream.next().await {
            let chunk = chunk.map_err(|_| {
                Refusal::of(
                    RefusalKind::InvalidRequest,
                    "the request body was cut short",
                )
            })?;
            let granted = held.push(&chunk, expected);
            if held.bytes.len() > limit {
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
            format!("the request body took longer than {patience:?}"),
        ))
    };
    let result = tokio::time::timeout(patience, reading)
        .await
        .unwrap_or_else(slow);
    let bytes = Bytes::from_owner(held);
    F::put_request_body(request, bytes.clone(), result.is_err().then_some(stream));
    result.map(|()| bytes)
}
