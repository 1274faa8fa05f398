//! The store's connection, and how its batches get their locks.
//!
//! Waiting for locks keeps processes fair on a hot key. Once a wait times out, batches skip locked rows for a while,
//! so that one stuck row stalls only its own calls.

use std::sync::Arc;
use std::time::Duration;

use catraca::__private::{Answer, Backend, Round, Swept};
use catraca::StoreError;
use catraca_core::{BoundOp, CellKey};
use sqlx::{PgConnection, Row};
use tokio::time::Instant;

use crate::database::{Database, cell_key, run};
use crate::error::{classify, is_lock_failure};
use crate::transaction::{Failure, Locking, transact};

const SKIP_FOR: Duration = Duration::from_secs(1);
/// After this many batches in a row without a new cell, the next is expected to have none.
const WARM_AFTER: u8 = 8;

pub(crate) struct Postgres {
    database: Arc<Database>,
    /// Taken while in use, so that a cancelled or failed transaction goes with its connection.
    connection: Option<PgConnection>,
    skip_until: Option<Instant>,
    warm_batches: u8,
}

impl Postgres {
    pub fn new(database: Arc<Database>, connection: Option<PgConnection>) -> Self {
        Self {
            database,
            connection,
            skip_until: None,
            warm_batches: 0,
        }
    }

    /// `None` if a lock timed out.
    async fn attempt(
        &mut self,
        ops: &[BoundOp],
        skip_locked: bool,
    ) -> Result<Option<Vec<Answer>>, StoreError> {
        loop {
            let (mut connection, reused) = match self.connection.take() {
                Some(connection) => (connection, true),
                None => (self.database.connect().await?, false),
            };
            let locking = match self.warm_batches {
                _ if skip_locked => Locking::Skipping,
                WARM_AFTER.. => Locking::Existing,
                _ => Locking::Creating,
            };
            let answers = match transact(&self.database, &mut connection, ops, locking).await {
                Ok((answers, was_warm)) => {
                    self.warm_batches = if was_warm {
                        self.warm_batches.saturating_add(1)
                    } else {
                        0
                    };
                    Some(answers)
                }
                Err(Failure::Locking(error)) if is_lock_failure(&error) => {
                    run(&mut connection, "ROLLBACK".into())
                        .await
                        .map_err(classify)?;
                    None
                }
                // The server may have closed the connection while it was idle, and nothing was written.
                Err(Failure::Locking(_)) if reused => continue,
                Err(Failure::Locking(error)) => return Err(classify(error)),
                Err(Failure::Saving(error)) => return Err(classify(error).with_possible_write()),
            };
            self.connection = Some(connection);
            return Ok(answers);
        }
    }
}

impl Backend for Postgres {
    async fn run(&mut self, ops: &Arc<Vec<BoundOp>>) -> Result<Round, StoreError> {
        let mut answers = None;
        if self.skip_until.is_none_or(|until| until <= Instant::now()) {
            answers = self.attempt(ops, false).await?;
        }
        let timed_out =
            answers.is_none() && self.skip_until.is_none_or(|until| until <= Instant::now());

        // A row that another transaction is inserting cannot be skipped, so halves are tried until its call is alone.
        let mut parts = if answers.is_none() {
            vec![&ops[..]]
        } else {
            Vec::new()
        };
        let mut answers = answers.unwrap_or_default();
        while let Some(part) = parts.pop() {
            match self.attempt(part, true).await {
                Ok(Some(found)) => answers.extend(found),
                Ok(None) if part.len() == 1 => answers.push(None),
                Ok(None) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
                Err(error) if answers.is_empty() => return Err(error),
                Err(error) => answers.extend(part.iter().map(|_| Some(Err(error.clone())))),
            }
        }
        if timed_out
            || self.skip_until.is_some_and(|until| until > Instant::now())
                && answers.iter().any(Option::is_none)
        {
            self.skip_until = Some(Instant::now() + SKIP_FOR);
        }
        Ok(Round {
            answers,
            stalled: false,
        })
    }

    async fn sweep(&mut self, cursor: CellKey) -> Result<Swept, StoreError> {
        // Without a connection the store is down or unused, and connecting could hold up the next call.
        let Some(mut connection) = self.connection.take() else {
            return Ok(Swept::default());
        };
        let swept = async {
            let row = run(&mut connection, self.database.sweep_sql(cursor))
                .await?
                .pop()
                .ok_or(sqlx::Error::RowNotFound)?;
            let last = row
                .try_get::<Option<&str>, _>(2)?
                .map(cell_key)
                .transpose()?;
            Ok(Swept {
                seen: row.try_get::<i64, _>(0)? as u32,
                deleted: row.try_get::<i64, _>(1)? as u32,
                last,
            })
        };
        let swept = swept.await.map_err(classify)?;
        self.connection = Some(connection);
        Ok(swept)
    }
}
