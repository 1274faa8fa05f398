use std::fmt;
use std::sync::Arc;

use catraca::__private::Batcher;
use catraca::{Clock, Store, StoreError};
use catraca_core::{Namespace, Op, Outcome, async_trait};

use crate::PostgresStoreBuilder;
use crate::database::Database;

/// Limits and keys in two tables of a Postgres database. Clones share one connection.
#[derive(Clone)]
pub struct PostgresStore(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub database: Arc<Database>,
    pub namespace: Namespace,
    pub batcher: Batcher,
}

impl PostgresStore {
    /// Connects with the default settings. The URL takes `sslmode` and `sslrootcert`, as libpq's does.
    ///
    /// # Errors
    ///
    /// See [`PostgresStoreBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// The same with other settings.
    pub fn builder(url: &str) -> PostgresStoreBuilder {
        PostgresStoreBuilder::new(url)
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn execute(&self, op: &Op<'_>) -> Result<Outcome, StoreError> {
        self.0
            .batcher
            .call(op.bind(&self.0.namespace), op.deadline())
            .await
    }

    fn injected_clock(&self) -> Option<Arc<dyn Clock>> {
        self.0.database.clock.clone()
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cells, namespace) = (self.0.database.table("cells"), &self.0.namespace);
        f.debug_struct("PostgresStore")
            .field("cells", &cells)
            .field("namespace", namespace)
            .finish_non_exhaustive()
    }
}
