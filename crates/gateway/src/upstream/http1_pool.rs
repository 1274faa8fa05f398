//! A pool of idle HTTP/1 connections.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};
use tokio::time::Instant;

use crate::transfer::Upload;

/// How long an idle connection may be reused. Servers close idle connections after a few seconds, and a request that
/// races with that close may be lost.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// The idle connections, ordered with the longest idle first.
#[derive(Default)]
pub(super) struct Http1Pool(Mutex<VecDeque<Idle>>);

struct Idle {
    since: Instant,
    /// The runtime of the connection's task. A request from another runtime would have to wake that thread.
    runtime: Id,
    sender: SendRequest<Upload>,
}

/// A connection whose response is being read. It returns to the pool on drop.
pub(super) struct Lease {
    pool: Arc<Http1Pool>,
    runtime: Id,
    sender: Option<SendRequest<Upload>>,
}

impl Http1Pool {
    pub fn take(&self) -> Option<SendRequest<Upload>> {
        let (now, runtime) = (Instant::now(), Handle::current().id());
        let mut idle = self.0.lock();
        while idle
            .pop_front_if(|it| it.since + LONGEST_IDLE < now)
            .is_some()
        {}
        // A connection may be closing, or still sending its request.
        let place = idle
            .iter()
            .rposition(|it| it.runtime == runtime && it.sender.is_ready())?;
        idle.remove(place).map(|it| it.sender)
    }

    pub fn lease(self: &Arc<Self>, sender: SendRequest<Upload>) -> Lease {
        Lease {
            pool: self.clone(),
            runtime: Handle::current().id(),
            sender: Some(sender),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.take().filter(|it| !it.is_closed()) {
            self.pool.0.lock().push_back(Idle {
                since: Instant::now(),
                runtime: self.runtime,
                sender,
            });
        }
    }
}
