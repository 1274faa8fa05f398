//! Separate connections for queries that are not part of a call, so that a report never delays a call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use catraca::StoreError;
use catraca_node::{by_deadline, runtime_stopped};
use parking_lot::Mutex;
use sqlx::PgConnection;
use sqlx::postgres::PgRow;
use tokio::sync::Semaphore;

use crate::error::classify;
use crate::store::Inner;
use crate::text::{run, without_comments};

/// How long an idle connection may be reused. Shorter than the time after which firewalls and load
/// balancers silently drop a connection.
const LONGEST_IDLE: Duration = Duration::from_secs(50);

pub(crate) struct Readers {
    store: Arc<Inner>,
    places: Arc<Semaphore>,
    /// The idle connections, each with the time at which it became idle.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

impl Readers {
    pub fn new(store: Arc<Inner>, most: usize) -> Arc<Self> {
        Arc::new(Self {
            store,
            places: Arc::new(Semaphore::new(most)),
            idle: Mutex::default(),
        })
    }

    /// Runs `sql`, which must be safe to repeat. Postgres keeps working after its client has gone, so
    /// the query runs on a task that keeps its permit even if this future is dropped.
    pub async fn run(
        self: Arc<Self>,
        sql: String,
        timeout: Duration,
    ) -> Result<Vec<PgRow>, StoreError> {
        let deadline = Instant::now() + timeout;
        let waiting = async { Ok(self.places.clone().acquire_owned().await) };
        let place = by_deadline(deadline, waiting).await?;

        let reading = tokio::spawn(async move {
            let _place = place;
            by_deadline(deadline, self.run_on_any(&sql)).await
        });
        reading
            .await
            .map_err(|it| runtime_stopped().with_source(it))?
    }

    async fn run_on_any(&self, sql: &str) -> Result<Vec<PgRow>, StoreError> {
        let idle = self.idle.lock().pop();
        if let Some((connection, _)) = idle.filter(|(_, since)| since.elapsed() < LONGEST_IDLE) {
            match self.run_on(connection, sql).await {
                // The server may have restarted since that connection was used.
                Err(error) if error.kind().is_outage() => {}
                result => return result,
            }
        }
        let hosts = &self.store.node.driver().database.hosts;
        self.run_on(hosts.connect().await?, sql).await
    }

    /// Keeps `connection` if it works.
    async fn run_on(
        &self,
        mut connection: PgConnection,
        sql: &str,
    ) -> Result<Vec<PgRow>, StoreError> {
        let rows = run(&mut connection, without_comments(sql))
            .await
            .map_err(classify)?;
        self.idle.lock().push((connection, Instant::now()));
        Ok(rows)
    }
}
