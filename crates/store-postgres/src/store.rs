use std::fmt;
use std::sync::Arc;

use catraca::{Clock, Store, StoreError};
use catraca_core::{Namespace, Op, Outcome, Scan, Scanned, async_trait};
use catraca_node::{Deadline, Node};

use crate::server::Server;

/// Limits and keys in two tables of a Postgres database. Clones share their connections, of which there
/// are eight at most, and up to nine more if the store keeps the books.
///
/// ```no_run
/// use catraca_store_postgres::{Idempotency, Limiter, PostgresStore};
///
/// # #[tokio::main] async fn main() -> Result<(), catraca::Error> {
/// let store = PostgresStore::connect("postgres://app@localhost/app").await?;
/// let limiter = Limiter::new(store.clone());
/// let keys = Idempotency::new(store);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresStore(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub node: Node<Server>,
    pub namespace: Namespace,
}

#[async_trait]
impl Store for PostgresStore {
    async fn execute(&self, op: &Op<'_>) -> Result<Outcome, StoreError> {
        let deadline = Deadline::until(op.deadline());
        self.0.node.call(op.bind(&self.0.namespace), deadline).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Scanned, StoreError> {
        self.0.node.driver().scan(&self.0.namespace, scan).await
    }

    fn identity(&self) -> Option<usize> {
        Some(Arc::as_ptr(&self.0).addr())
    }

    fn kind_for_metrics(&self) -> &'static str {
        "postgres"
    }

    fn keeps_deadlines(&self) -> bool {
        true
    }

    fn injected_clock(&self) -> Option<Arc<dyn Clock>> {
        self.0.node.driver().clock.injected.clone()
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore")
            .field("cells", &self.0.node.driver().cells.name)
            .field("namespace", &self.0.namespace)
            .finish_non_exhaustive()
    }
}
