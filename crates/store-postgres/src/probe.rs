//! The health probe, which distinguishes an unresponsive server from a pooler that has no free connection.

use std::future::pending;
use std::time::Duration;

use catraca::{StoreError, StoreErrorKind};
use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, sleep};

use crate::backends::Backends;
use crate::error::classify;
use crate::hosts::Hosts;
use crate::text::run;

const SHORTEST_WAIT: Duration = Duration::from_millis(20);

pub(crate) struct Probe {
    connection: PgConnection,
    /// How long the latest statement took.
    round_trip: Duration,
}

impl Probe {
    pub async fn connect(hosts: &Hosts) -> Result<Self, StoreError> {
        Ok(Self {
            connection: hosts.log_in().await?,
            round_trip: Duration::ZERO,
        })
    }

    /// Checks that the server answers, and terminates the backends of abandoned connections.
    pub async fn ask(&mut self, hosts: &Hosts, backends: &Backends) -> Result<(), StoreError> {
        let began = Instant::now();
        let wait = SHORTEST_WAIT.max(self.round_trip * 2);
        let statement = run(&mut self.connection, "SELECT".into());
        unless_pool_is_full(statement, hosts, wait).await?;
        self.round_trip = began.elapsed();

        // Terminating them takes a few statements with pauses in between, so it gets a longer wait.
        let ending = backends.end_orphans(&mut self.connection);
        unless_pool_is_full(ending, hosts, wait * 3).await
    }
}

/// A pooler queues a statement until a connection is free, but still accepts logins meanwhile. So after
/// `wait`, the statement is raced against a new login.
async fn unless_pool_is_full<T>(
    statement: impl Future<Output = sqlx::Result<T>>,
    hosts: &Hosts,
    wait: Duration,
) -> Result<T, StoreError> {
    let login = async {
        sleep(wait).await;
        match hosts.log_in().await {
            Ok(connection) => drop(connection.close().await),
            Err(error) if error.kind().is_outage() => pending().await,
            // A refused login also shows that the server is responding.
            Err(_) => {}
        }
    };

    tokio::select! {
        biased;
        result = statement => result.map_err(classify),
        () = login => {
            let message = "Postgres accepts connections, but runs no statement: its pooler may have no free connection";
            Err(StoreError::new(StoreErrorKind::Overloaded, message))
        }
    }
}
