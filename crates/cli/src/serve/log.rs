//! The gateway's log. Lines go through a bounded queue to a thread that writes them to stderr, so a
//! full disk or a reader that has stalled holds up no call.

use std::time::Duration;

use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};

const MAX_QUEUED_LINES: usize = 4096;
const LAST_LINES_WITHIN: Duration = Duration::from_secs(1);

pub struct Log {
    /// Counts the lines that were dropped because the queue was full.
    pub dropped: ErrorCounter,
    writer: WorkerGuard,
}

impl Log {
    pub fn start() -> Self {
        let queue = NonBlockingBuilder::default()
            .lossy(true)
            .buffered_lines_limit(MAX_QUEUED_LINES);
        let (queue, writer) = queue.thread_name("catraca-log").finish(std::io::stderr());
        let dropped = queue.error_counter();
        tracing_subscriber::fmt()
            .with_writer(queue)
            .log_internal_errors(false)
            .init();
        // Send panics through the queue too. The default hook writes to stderr from the panicking thread.
        std::panic::set_hook(Box::new(
            |panic| tracing::error!(target: "catraca", "{panic}"),
        ));
        Self { dropped, writer }
    }

    /// Waits briefly for the last lines to be written.
    pub fn finish(self) {
        let (finished, waiting) = std::sync::mpsc::channel::<()>();
        // Drop the guard on another thread: if the queue is full, it reports that on stdout, which may be stalled too.
        let _ = std::thread::Builder::new().spawn(move || drop((self.writer, finished)));
        let _ = waiting.recv_timeout(LAST_LINES_WITHIN);
    }
}
