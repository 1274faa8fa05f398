//! Tracks the requests on a client connection, to decide when the connection is idle and can be closed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use catraca_tower::Body;
use http::{Request, Response, Version};
use http_body::{Body as HttpBody, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::transfer::{BoxError, Next};

pub(crate) struct Activity(Mutex<State>);

struct State {
    /// The number of requests whose responses have not ended.
    running: usize,
    /// When the connection was opened, or its last response ended.
    idle_since: Instant,
    /// The HTTP version of the last request.
    version: Option<Version>,
    /// Whether the last request had a body and was refused, so the client may still be sending that body.
    has_refused_upload: bool,
}

/// A guard that marks the connection as busy until it is dropped.
pub(crate) struct RunningRequest {
    activity: Arc<Activity>,
    has_upload: bool,
    pub is_http1: bool,
}

/// A response body that marks its request as finished when it is dropped.
pub(crate) struct TrackedBody {
    body: Body,
    _request: RunningRequest,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        let state = State {
            running: 0,
            idle_since: Instant::now(),
            version: None,
            has_refused_upload: false,
        };
        Arc::new(Self(state.into()))
    }

    pub fn begin(self: &Arc<Self>, request: &Request<Incoming>) -> RunningRequest {
        let mut state = self.0.lock();
        state.running += 1;
        state.version = Some(request.version());
        RunningRequest {
            activity: self.clone(),
            has_upload: !request.body().is_end_stream(),
            is_http1: request.version() != Version::HTTP_2,
        }
    }

    /// The HTTP version of the last request. `None` until the first request's headers have arrived.
    pub fn version(&self) -> Option<Version> {
        self.0.lock().version
    }

    pub fn has_refused_upload(&self) -> bool {
        self.0.lock().has_refused_upload
    }

    /// Completes once the connection has been idle for `timeout`, or for `first_timeout` if it has had no request yet.
    pub async fn until_idle(&self, first_timeout: Duration, timeout: Duration) {
        loop {
            let deadline = match &*self.0.lock() {
                State {
                    version: None,
                    idle_since,
                    ..
                } => *idle_since + first_timeout,
                State {
                    running: 0,
                    idle_since,
                    ..
                } => *idle_since + timeout,
                _ => Instant::now() + timeout,
            };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

impl RunningRequest {
    pub fn track(self, response: Response<Body>) -> Response<TrackedBody> {
        if self.is_http1 {
            self.activity.0.lock().has_refused_upload =
                self.has_upload && response.status().as_u16() >= 300;
        }
        response.map(|body| TrackedBody {
            body,
            _request: self,
        })
    }
}

impl Drop for RunningRequest {
    fn drop(&mut self) {
        let mut state = self.activity.0.lock();
        state.running -= 1;
        state.idle_since = Instant::now();
    }
}

impl HttpBody for TrackedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
