//! Extra threads that serve connections. Each has its own runtime, so a call, its client connection and its upstream
//! connection stay on one thread, and no thread wakes another.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The threads end when this is dropped.
pub(crate) struct Threads {
    /// The current runtime comes first.
    pub runtimes: Vec<Handle>,
    _stop: DropGuard,
}

impl Threads {
    /// Starts `count - 1` threads, since `count` includes the current runtime. A thread that fails to start is skipped.
    pub fn start(count: usize) -> Self {
        let stop = CancellationToken::new();
        let mut runtimes = vec![Handle::current()];
        for _ in 1..count {
            match start_thread(stop.clone()) {
                Ok(runtime) => runtimes.push(runtime),
                Err(error) => {
                    tracing::warn!(target: "catraca", %error, "cannot start another thread");
                }
            }
        }
        Self {
            runtimes,
            _stop: stop.drop_guard(),
        }
    }
}

fn start_thread(stop: CancellationToken) -> io::Result<Handle> {
    // The thread makes its own runtime, since a runtime cannot be dropped inside another.
    let (sender, started) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name("catraca-serve".into());
    thread.spawn(
        move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = sender.send(Ok(runtime.handle().clone()));
                runtime.block_on(stop.cancelled());
            }
            Err(error) => _ = sender.send(Err(error)),
        },
    )?;
    started.recv().map_err(io::Error::other)?
}
