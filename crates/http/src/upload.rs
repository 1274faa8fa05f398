//! Watches a body that goes to its handler unread, while the handler holds an idempotency key. Without that, a client
//! who goes silent would keep the key in progress until `max_run`.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::time::{Sleep, sleep};

use crate::framework::Framework;

/// Why an upload did not reach its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UploadFault {
    Silent,
    CutShort,
}

/// A request's body, which fails once its reader has waited too long for the next bytes. A long upload that keeps
/// coming has no deadline.
#[doc(hidden)]
pub struct Upload<F: Framework> {
    body: F::RequestBody,
    patience: Duration,
    /// Runs while the reader waits.
    alarm: Option<Pin<Box<Sleep>>>,
    fault: Arc<OnceLock<UploadFault>>,
}

impl<F: Framework> Upload<F> {
    /// Puts one in place of the request's body, and returns where it will note a fault.
    pub(crate) fn watch(
        request: &mut F::Request,
        patience: Duration,
    ) -> Arc<OnceLock<UploadFault>> {
        let fault = Arc::new(OnceLock::new());
        let upload = Self {
            body: F::take_request_body(request),
            patience,
            alarm: None,
            fault: fault.clone(),
        };
        F::put_upload(request, upload);
        fault
    }
}

impl<F: Framework> Stream for Upload<F> {
    type Item = Result<Bytes, F::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Poll::Ready(next) = self.body.poll_next_unpin(context) {
            if matches!(next, Some(Err(_))) {
                let _ = self.fault.set(UploadFault::CutShort);
            }
            self.alarm = None;
            return Poll::Ready(next);
        }

        let patience = self.patience;
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(sleep(patience)));
        ready!(alarm.as_mut().poll(context));
        let _ = self.fault.set(UploadFault::Silent);
        let error = std::io::Error::new(std::io::ErrorKind::TimedOut, "the upload went silent");
        Poll::Ready(Some(Err(F::body_error(error))))
    }
}

impl<F: Framework> std::fmt::Debug for Upload<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Upload")
            .field("fault", &self.fault)
            .finish_non_exhaustive()
    }
}
