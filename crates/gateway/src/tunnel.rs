//! A WebSocket tunnel, which copies bytes unchanged in both directions.

use std::sync::Arc;

use catraca_tower::Body;
use catraca_tower::proxy::RequestListener;
use http::Response;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::call_usage::CallUsage;
use crate::headers::{add_websocket, clean_response, is_websocket};
use crate::shared::Shared;

/// Connects `caller` to an upstream that has answered 101, and holds the call's concurrency slots and access log line
/// until either side closes. Returns the 101 response for the caller, or `None` if the upstream switched to a protocol
/// other than WebSocket.
pub(crate) fn tunnel(
    caller: OnUpgrade,
    log_line: Option<Arc<dyn RequestListener>>,
    response: &mut Response<Incoming>,
    usage: Option<CallUsage>,
    shared: &Shared,
) -> Option<Response<Body>> {
    if !is_websocket(response.headers()) {
        return None;
    }
    let upstream = hyper::upgrade::on(&mut *response);
    let mut answer = Response::new(());
    *answer.status_mut() = response.status();
    *answer.headers_mut() = std::mem::take(response.headers_mut());
    let (mut head, ()) = answer.into_parts();

    let slots = usage.map(|mut usage| {
        let permit = usage.meter.permit();
        usage.read_head(&head);
        usage.finish(None);
        permit
    });
    shared.tasks.spawn(async move {
        if let Ok((caller, upstream)) = tokio::try_join!(caller, upstream) {
            let (mut from_caller, mut to_caller) = tokio::io::split(TokioIo::new(caller));
            let (mut from_upstream, mut to_upstream) = tokio::io::split(TokioIo::new(upstream));
            // A WebSocket has no use for a connection that is half closed.
            tokio::select! {
                _ = tokio::io::copy(&mut from_caller, &mut to_upstream) => {}
                _ = tokio::io::copy(&mut from_upstream, &mut to_caller) => {}
            }
        }
        drop((slots, log_line));
    });

    clean_response(&mut head.headers);
    add_websocket(&mut head.headers);
    Some(Response::from_parts(head, Body::default()))
}
