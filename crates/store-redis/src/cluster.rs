//! The connection to a cluster. Each call goes by itself, so that a dead node holds up only its own slots.

use std::time::Duration;

use catraca::{StoreError, StoreErrorKind};
use catraca_core::__private::Reply;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

use crate::error::classify;
use crate::script::Settings;
use crate::wire::Call;

/// Few enough that a working cluster answers them all well within a deadline, so a flood is refused before it can
/// look like an outage.
const MAX_IN_FLIGHT: usize = 2048;
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    client: ClusterClient,
    settings: Settings,
    /// Once made, it follows the topology and reconnects by itself.
    connection: OnceCell<ClusterConnection>,
    runtime: Handle,
    room: Semaphore,
}

impl Cluster {
    pub fn new(client: ClusterClient, settings: Settings) -> Self {
        Self {
            client,
            settings,
            connection: OnceCell::new(),
            runtime: Handle::current(),
            room: Semaphore::new(MAX_IN_FLIGHT),
        }
    }

    pub async fn connection(&self) -> Result<ClusterConnection, StoreError> {
        let connect = async || {
            // On the store's own runtime, since the caller's may be a worker's that ends sooner.
            let client = self.client.clone();
            let connecting = self
                .runtime
                .spawn(async move { client.get_async_connection().await.map_err(classify) });
            connecting.await.map_err(|error| {
                StoreError::new(
                    StoreErrorKind::Unavailable,
                    "the store's runtime has stopped",
                )
                .with_source(error)
            })?
        };
        self.connection.get_or_try_init(connect).await.cloned()
    }

    pub async fn call(&self, call: Call) -> Result<Reply, StoreError> {
        let full = |_| {
            StoreError::new(
                StoreErrorKind::Overloaded,
                format!("{MAX_IN_FLIGHT} calls are already waiting for the cluster"),
            )
        };
        let _room = self.room.try_acquire().map_err(full)?;
        let replies = call
            .script
            .run(&mut self.connection().await?, &self.settings, &[&call])
            .await;
        let replies = replies.map_err(|error| classify(error).with_possible_write())?;
        call.reply(replies.first().map_or(&[], Vec::as_slice))
    }
}
