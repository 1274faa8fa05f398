//! Checkpoints beside the writer. The log starts again only when the writer has made one itself, and with most of it
//! synced by then, that pause is short.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;

/// The writer's own threshold. At four times the default, a page that changes often is copied far fewer times.
pub(crate) const LOG_PAGES: usize = 4000;

pub(crate) struct Checkpointer {
    connection: Arc<Mutex<Connection>>,
    operations: usize,
}

impl Checkpointer {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection: Arc::new(Mutex::new(connection)),
            operations: 0,
        }
    }

    /// Counts operations, which write about a page each, and now and then starts a checkpoint.
    pub fn note(&mut self, operations: usize) {
        self.operations += operations;
        if self.operations >= LOG_PAGES / 4 {
            self.operations = 0;
            let connection = self.connection.clone();
            // One that fails leaves its work to the writer.
            let checkpoint = |connection: &Connection| {
                connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))
            };
            tokio::task::spawn_blocking(move || {
                connection
                    .try_lock()
                    .map(|connection| checkpoint(&connection))
            });
        }
    }
}
