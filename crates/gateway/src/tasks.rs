//! Work that a shutdown waits for, and in the end cuts short.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    /// No connection takes another request.
    pub winding_down: CancellationToken,
    cut: CancellationToken,
}

impl Tasks {
    /// Its result is `None` if it was cut short.
    pub fn spawn<F>(&self, work: F) -> JoinHandle<Option<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.tracker
            .spawn(self.cut.clone().run_until_cancelled_owned(work))
    }

    /// Returns how many were cut short after `patience`.
    pub async fn shut_down(&self, patience: Duration) -> usize {
        self.winding_down.cancel();
        self.tracker.close();
        let _ = tokio::time::timeout(patience, self.tracker.wait()).await;
        let unfinished = self.tracker.len();
        self.cut.cancel();
        self.tracker.wait().await;
        unfinished
    }
}
