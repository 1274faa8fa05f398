//! Background WAL checkpoints, which run alongside the writer. The WAL restarts only after the writer's
//! own checkpoint, and since most of it is synced by then, that pause is short.

use std::sync::Arc;

use catraca_core::BoundOp;
use parking_lot::Mutex;
use rusqlite::Connection;

/// The writer's own checkpoint threshold, in pages. At sixteen times the default, a page that changes
/// often is copied far fewer times.
pub(crate) const LOG_PAGES: usize = 16_000;

/// A WAL that has grown because of a long-running reader is truncated to this size when it restarts.
pub(crate) const LOG_BYTES: usize = LOG_PAGES * PAGE_BYTES;

const PAGE_BYTES: usize = 4096;
/// Before 3.51.3, a checkpoint that runs concurrently with a writer can lose commits: SQLite calls it
/// the WAL-reset bug.
const FIRST_SAFE_VERSION: i32 = 3_051_003;

pub(crate) struct Checkpointer {
    connection: Arc<Mutex<Connection>>,
    pages: usize,
}

impl Checkpointer {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection: Arc::new(Mutex::new(connection)),
            pages: 0,
        }
    }

    /// Estimates the pages that `ops` will write, one each plus their results, and starts a checkpoint
    /// once enough have accumulated.
    pub fn note(&mut self, ops: &[Arc<BoundOp>]) {
        if rusqlite::version_number() < FIRST_SAFE_VERSION {
            return;
        }

        for op in ops {
            self.pages += 1 + op.result_bytes() / PAGE_BYTES;
        }
        if self.pages < LOG_PAGES / 4 {
            return;
        }

        self.pages = 0;
        let connection = self.connection.clone();
        tokio::task::spawn_blocking(move || {
            // While the lock is taken, an earlier checkpoint is still running.
            if let Some(connection) = connection.try_lock() {
                // If this checkpoint fails, the writer's own does the work.
                let _ = connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
            }
        });
    }
}
