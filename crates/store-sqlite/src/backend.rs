//! A batch as one transaction.

use std::sync::Arc;
use std::time::Duration;

use catraca::__private::{Answer, Backend, Loaded, Round, SWEEP_ROWS, Swept};
use catraca::{Clock, StoreError};
use catraca_core::{BoundOp, CellKey};
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use crate::checkpoint::{Checkpointer, LOG_PAGES};
use crate::error::{blocking, classify, is_busy};
use crate::rows::Rows;

pub(crate) struct Sqlite {
    session: Arc<Mutex<Session>>,
    checkpointer: Checkpointer,
}

struct Session {
    connection: Connection,
    clock: Arc<dyn Clock>,
    durable: Option<bool>,
}

impl Sqlite {
    pub fn new(
        [mut connection, second]: [Connection; 2],
        clock: Arc<dyn Clock>,
    ) -> rusqlite::Result<Self> {
        // SQLite's own handler backs off so far that a busy neighbour would starve us. After about 10 ms the batch
        // goes on without the lock.
        connection.busy_handler(Some(|tries| {
            std::thread::sleep(Duration::from_micros(200));
            tries < 40
        }))?;
        connection.pragma_update(None, "cache_size", -16_000)?;
        connection.pragma_update(None, "wal_autocheckpoint", LOG_PAGES as i64)?;
        let checkpointer = Checkpointer::new(second);
        Ok(Self {
            session: Arc::new(Mutex::new(Session {
                connection,
                clock,
                durable: None,
            })),
            checkpointer,
        })
    }
}

impl Backend for Sqlite {
    async fn run(&mut self, ops: &Arc<Vec<BoundOp>>) -> Result<Round, StoreError> {
        self.checkpointer.note(ops.len());
        let (session, ops) = (self.session.clone(), ops.clone());
        blocking(move || session.lock().run(&ops)).await
    }

    async fn sweep(&mut self, cursor: CellKey) -> Result<Swept, StoreError> {
        let session = self.session.clone();
        blocking(move || session.lock().sweep(cursor).map_err(classify)).await
    }
}

impl Session {
    fn run(&mut self, ops: &[BoundOp]) -> Result<Round, StoreError> {
        let failure = match self.transact(ops, true) {
            Ok(answers) => {
                return Ok(Round {
                    answers,
                    stalled: false,
                });
            }
            Err(error) if is_busy(&error) => None,
            Err(error) => Some(classify(error).with_possible_write()),
        };
        // With the lock taken or the disk full, what writes nothing can still be answered: a replay, or a denial.
        let answers = self.transact(ops, false).map_err(classify)?;
        let answers = answers
            .into_iter()
            .map(|answer| answer.or_else(|| failure.clone().map(Err)))
            .collect();
        Ok(Round {
            answers,
            stalled: true,
        })
    }

    fn transact(&mut self, ops: &[BoundOp], writing: bool) -> rusqlite::Result<Vec<Answer>> {
        self.set_durable(ops.iter().any(BoundOp::needs_durability))?;
        // A deferred transaction that turns into a writer fails at once, whatever the busy handler says.
        let behavior = if writing {
            TransactionBehavior::Immediate
        } else {
            TransactionBehavior::Deferred
        };
        let transaction = self.connection.transaction_with_behavior(behavior)?;
        let (mut cells, mut rows) = (Loaded::for_ops(ops), Rows::new(&transaction)?);
        for key in cells.keys().collect::<Vec<_>>() {
            cells.set(key, rows.load(key)?, writing);
        }
        let now = self.clock.now();
        let answers = ops.iter().map(|op| cells.apply(op, now)).collect();
        rows.save(cells.writes())?;
        transaction.commit()?;
        Ok(answers)
    }

    /// `NORMAL` can lose the last commits to a power cut, which is fine for counters and not for records.
    fn set_durable(&mut self, durable: bool) -> rusqlite::Result<()> {
        if self.durable != Some(durable) {
            self.connection.pragma_update(
                None,
                "synchronous",
                if durable { "FULL" } else { "NORMAL" },
            )?;
            self.durable = Some(durable);
        }
        Ok(())
    }

    /// Reads first, so that an idle store never takes the write lock.
    fn sweep(&mut self, cursor: CellKey) -> rusqlite::Result<Swept> {
        let (cursor, now) = (cursor.as_bytes(), self.clock.now().as_unix_micros() as i64);
        let (seen, deleted, last): (u32, u32, Option<[u8; 16]>) = self.connection.query_row(
            include_str!("sql/survey.sql"),
            (cursor, SWEEP_ROWS, now),
            |row| row.try_into(),
        )?;
        if deleted > 0 {
            self.connection
                .execute(include_str!("sql/sweep.sql"), (cursor, last, now))?;
        }
        Ok(Swept {
            seen,
            deleted,
            last: last.map(CellKey::from),
        })
    }
}
