//! Tasks that a shutdown waits for, and cancels if they run out of time.

use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    /// Cancelled when a shutdown begins, so that connections stop taking new requests.
    pub winding_down: CancellationToken,
    /// Cancelled to make the responses of running calls fail, so that each call is charged for what it has delivered.
    pub cutting_responses: CancellationToken,
    cut: CancellationToken,
}

impl Tasks {
    /// Spawns a tracked task. The task's result is `None` if a shutdown cancelled it.
    pub fn spawn<F>(&self, work: F) -> JoinHandle<Option<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.tracker
            .spawn(self.cut.child_token().run_until_cancelled_owned(work))
    }

    /// Tells each connection to close after its current requests, and waits for the tasks until `deadline` at the
    /// latest. Returns how many tasks are left.
    pub async fn wind_down(&self, deadline: Instant) -> usize {
        self.winding_down.cancel();
        self.tracker.close();
        let _ = timeout_at(deadline, self.tracker.wait()).await;
        self.tracker.len()
    }

    /// Cancels every task. Call it after [`wind_down`](Self::wind_down).
    pub async fn cut_short(&self) {
        self.cut.cancel();
        self.tracker.wait().await;
    }
}
