//! A single node. Concurrent operations share a script call.

use std::sync::Arc;
use std::time::Duration;

use catraca::__private::{Backend, Round};
use catraca::{StoreError, StoreErrorKind};
use catraca_core::{BoundOp, Outcome};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};

use crate::error::{classify, misconfigured};
use crate::script::{Script, Settings};
use crate::wire::Call;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Node {
    client: Client,
    settings: Settings,
    /// Taken while in use, so that it is not kept after a call that failed or was given up.
    connection: Option<MultiplexedConnection>,
}

impl Node {
    pub fn new(client: Client, settings: Settings) -> Self {
        Self {
            client,
            settings,
            connection: None,
        }
    }

    /// Also proves that scripts may run, and that this is not one node of a cluster.
    pub async fn check(&mut self) -> Result<(), StoreError> {
        let mut connection = self.connect().await?;
        let checking = async {
            Script::Settle
                .run(&mut connection, &self.settings, &[])
                .await?;
            Ok(redis::cmd("INFO")
                .arg("cluster")
                .query_async::<String>(&mut connection)
                .await
                .unwrap_or_default())
        };
        let silent = |_| {
            StoreError::new(
                StoreErrorKind::Timeout,
                "Redis accepts connections, but does not answer",
            )
        };
        if tokio::time::timeout(CONNECT_TIMEOUT, checking)
            .await
            .map_err(silent)?
            .map_err(classify)?
            .contains("cluster_enabled:1")
        {
            return Err(misconfigured(
                "this Redis is a node of a cluster: use a redis+cluster:// URL",
            ));
        }
        self.connection = Some(connection);
        Ok(())
    }

    async fn connect(&self) -> Result<MultiplexedConnection, StoreError> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(None);
        self.client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(classify)
    }

    async fn call(
        &mut self,
        script: Script,
        calls: &[&Call],
    ) -> Result<Vec<Result<Outcome, StoreError>>, StoreError> {
        loop {
            let (mut connection, reused) = match self.connection.take() {
                Some(connection) => (connection, true),
                None => (self.connect().await?, false),
            };
            let replies = match script.run(&mut connection, &self.settings, calls).await {
                Ok(replies) if replies.len() == calls.len() => replies,
                Ok(_) => {
                    return Err(StoreError::new(
                        StoreErrorKind::Unsupported,
                        "Redis gave a reply that is not the script's",
                    ));
                }
                // The server may have restarted, or turned replica, while the connection was idle. A check that runs
                // twice only overcharges, but a refund must not.
                Err(_) if reused && calls.iter().all(|call| call.is_repeatable()) => continue,
                Err(error) => return Err(classify(error).with_possible_write()),
            };
            let outcomes: Vec<_> = calls
                .iter()
                .zip(replies)
                .map(|(call, reply)| call.reply(&reply).map(Outcome))
                .collect();
            // READONLY is how a failover behind one address looks. A new connection may find the new primary.
            if !outcomes.iter().any(|outcome| {
                outcome
                    .as_ref()
                    .is_err_and(|error| error.kind() == StoreErrorKind::Unavailable)
            }) {
                self.connection = Some(connection);
            }
            return Ok(outcomes);
        }
    }
}

impl Backend for Node {
    async fn run(&mut self, ops: &Arc<Vec<BoundOp>>) -> Result<Round, StoreError> {
        let calls: Vec<_> = ops.iter().map(Call::whole).collect();
        let mut answers: Vec<_> = ops.iter().map(|_| None).collect();
        let mut stalled = true;
        for script in Script::ALL {
            let (answers, calls): (Vec<_>, Vec<_>) = answers
                .iter_mut()
                .zip(&calls)
                .filter(|(_, call)| call.script == script)
                .unzip();
            if !calls.is_empty() {
                let outcomes = self.call(script, &calls).await;
                stalled &= outcomes.is_err();
                let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); calls.len()]);
                answers
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(answer, outcome)| *answer = Some(outcome));
            }
        }
        Ok(Round { answers, stalled })
    }
}
