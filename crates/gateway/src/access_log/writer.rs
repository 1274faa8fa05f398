//! The access log's writer. A separate thread writes the lines, so a slow disk or reader never blocks a call.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use catraca::__private::LogThrottle;
use parking_lot::{Condvar, Mutex};

use crate::error::GatewayError;

/// Waking the thread for each line would cost more than writing the line.
const WRITE_EVERY: Duration = Duration::from_millis(100);
const MAX_QUEUED_BYTES: usize = 16 << 20;

/// A log with one line of JSON for each request that has ended. Lines are dropped, and counted, while 16 MiB of
/// them are waiting to be written. Clones share everything.
///
/// ```no_run
/// use catraca_gateway::{AccessLog, Gateway};
///
/// let builder = Gateway::builder("http://127.0.0.1:5000").access_log(AccessLog::to_file("access.log")?);
/// # Ok::<(), catraca_gateway::GatewayError>(())
/// ```
#[derive(Clone)]
pub struct AccessLog(Arc<Queue>);

struct Queue {
    /// `None` for stdout.
    path: Option<PathBuf>,
    state: Mutex<State>,
    has_written: Condvar,
    dropped_lines: AtomicU64,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
    /// A newly opened file, which replaces the current one before the next write.
    reopened: Option<File>,
}

impl AccessLog {
    /// Appends to `path`, which it creates with mode 0640 if need be.
    ///
    /// # Errors
    ///
    /// The file cannot be opened.
    pub fn to_file(path: impl Into<PathBuf>) -> Result<Self, GatewayError> {
        let path = path.into();
        Self::start(Box::new(open(&path)?), Some(path))
    }

    /// Writes to the process's standard output.
    ///
    /// # Errors
    ///
    /// No thread can be started.
    pub fn to_stdout() -> Result<Self, GatewayError> {
        Self::start(Box::new(io::stdout()), None)
    }

    fn start(output: Box<dyn Write + Send>, path: Option<PathBuf>) -> Result<Self, GatewayError> {
        let queue = Arc::new(Queue {
            path,
            state: Mutex::default(),
            has_written: Condvar::new(),
            dropped_lines: 0.into(),
        });
        let of_thread = queue.clone();
        let thread = std::thread::Builder::new().name("catraca-access-log".into());
        thread
            .spawn(move || keep_writing(&of_thread, output))
            .map_err(|it| {
                GatewayError::new(format!("cannot start the access log's thread: {it}"))
            })?;
        Ok(Self(queue))
    }

    /// Opens the file's path again, after a tool such as logrotate has moved the file.
    ///
    /// # Errors
    ///
    /// The path cannot be opened. Lines still go to the old file.
    pub fn reopen(&self) -> Result<(), GatewayError> {
        if let Some(file) = self.0.path.as_deref().map(open).transpose()? {
            self.0.state.lock().reopened = Some(file);
        }
        Ok(())
    }

    /// How many lines were lost, because too many were waiting or a write failed.
    pub fn dropped_lines(&self) -> u64 {
        self.0.dropped_lines.load(Relaxed)
    }

    /// Blocks until every line is written, for `timeout` at most. Call it before the process exits.
    pub fn flush(&self, timeout: Duration) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.0
            .has_written
            .wait_while_for(&mut self.0.state.lock(), is_busy, timeout);
    }

    pub(super) fn push(&self, line: &[u8]) {
        let lines = &mut self.0.state.lock().lines;
        if lines.len() < MAX_QUEUED_BYTES {
            lines.extend_from_slice(line);
        } else {
            self.0.dropped_lines.fetch_add(1, Relaxed);
        }
    }
}

impl fmt::Debug for AccessLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessLog")
            .field("path", &self.0.path)
            .finish_non_exhaustive()
    }
}

fn open(path: &Path) -> Result<File, GatewayError> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o640);
    let file = options.append(true).create(true).open(path);
    file.map_err(|it| {
        GatewayError::new(format!(
            "cannot open the access log {}: {it}",
            path.display()
        ))
    })
}

/// The writer thread's loop. Returns once every clone of the log is dropped and the remaining lines are written.
fn keep_writing(queue: &Arc<Queue>, mut output: Box<dyn Write + Send>) {
    let log_throttle = LogThrottle::default();
    let (mut lines, mut has_failed, mut is_in_use) = (Vec::new(), false, true);
    while is_in_use {
        std::thread::sleep(WRITE_EVERY);
        is_in_use = Arc::strong_count(queue) > 1;
        let mut state = queue.state.lock();
        std::mem::swap(&mut lines, &mut state.lines);
        state.is_writing = true;
        if let Some(file) = state.reopened.take() {
            (output, has_failed) = (Box::new(file), false);
        }
        drop(state);

        if !lines.is_empty() {
            // A failed write may have left half a line.
            let gap: &[u8] = if has_failed { b"\n" } else { b"" };
            let written = output
                .write_all(gap)
                .and_then(|()| output.write_all(&lines))
                .and_then(|()| output.flush());
            has_failed = written.is_err();
            if let Err(error) = written {
                queue
                    .dropped_lines
                    .fetch_add(memchr::memchr_iter(b'\n', &lines).count() as u64, Relaxed);
                log_throttle.warn("cannot write the access log", Some(&error));
            }
            lines.clear();
        }
        queue.state.lock().is_writing = false;
        queue.has_written.notify_all();
    }
}
