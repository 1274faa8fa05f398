use std::fmt;
use std::sync::Arc;

use catraca::__private::Batcher;
use catraca::{Clock, Store, StoreError};
use catraca_core::{Namespace, Op, Outcome, async_trait};

use crate::cluster::Cluster;
use crate::{RedisStoreBuilder, slots};

/// Limits and keys under `catraca:*`, each with a TTL. Clones share their connections.
#[derive(Clone)]
pub struct RedisStore(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub topology: Topology,
    pub namespace: Namespace,
    pub clock: Option<Arc<dyn Clock>>,
}

pub(crate) enum Topology {
    Node(Batcher),
    Cluster(Box<Cluster>),
}

impl RedisStore {
    /// Connects with the default settings, to `redis://[USER:PASSWORD@]HOST[:PORT][/DB]` or
    /// `redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT…`. With `rediss` in place of `redis` it uses TLS.
    ///
    /// # Errors
    ///
    /// See [`RedisStoreBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// The same with other settings.
    pub fn builder(url: &str) -> RedisStoreBuilder {
        RedisStoreBuilder::new(url)
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn execute(&self, op: &Op<'_>) -> Result<Outcome, StoreError> {
        let bound = op.bind(&self.0.namespace).grouped(op);
        match &self.0.topology {
            Topology::Node(batcher) => batcher.call(bound, op.deadline()).await,
            Topology::Cluster(cluster) => {
                Box::pin(slots::execute(cluster, &bound)).await.map(Outcome)
            }
        }
    }

    fn injected_clock(&self) -> Option<Arc<dyn Clock>> {
        self.0.clock.clone()
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("namespace", &self.0.namespace)
            .finish_non_exhaustive()
    }
}
