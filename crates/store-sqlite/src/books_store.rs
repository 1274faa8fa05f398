//! The books in the store's file.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use catraca::__private::{Activity, BooksStore, Charges, Page, Sum, books_on};
use catraca::books::Books;
use catraca::{Clock, StoreError, SystemClock, Timestamp};
use catraca_core::__private::books::{Holder, Posting};
use catraca_core::{BoundOp, CellKey, Namespace, Outcome, async_trait};
use catraca_node::{Deadline, by_deadline};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{OnceCell, Semaphore};

use crate::error::{blocking, classify};
use crate::store::{Inner, SqliteStore};
use crate::{journal, schema};

/// Each report takes a thread, and may read the whole journal.
const MAX_REPORTS: usize = 2;

struct SqliteBooks {
    store: Arc<Inner>,
    has_tables: OnceCell<()>,
    report_places: Arc<Semaphore>,
}

/// In the tables `catraca_books`, `catraca_journal`, `catraca_books_version` and `catraca_journal_version` of the
/// same file.
impl From<SqliteStore> for Books {
    fn from(store: SqliteStore) -> Self {
        books_on(SqliteBooks {
            store: store.0,
            has_tables: OnceCell::new(),
            report_places: Arc::new(Semaphore::new(MAX_REPORTS)),
        })
    }
}

impl SqliteBooks {
    async fn prepare(&self) -> Result<(), StoreError> {
        let preparing = || {
            let store = self.store.clone();
            blocking(move || schema::prepare_books(Path::new(&store.file), store.auto_migrate))
        };
        self.has_tables.get_or_try_init(preparing).await.copied()
    }

    /// On a connection of its own, which holds nobody up. `read` gets the namespace too.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.prepare().await?;
        let store = self.store.clone();
        blocking(move || {
            let connection =
                Connection::open_with_flags(&store.file, OpenFlags::SQLITE_OPEN_READ_ONLY);
            connection
                .and_then(|it| read(&it, store.namespace.as_str()))
                .map_err(classify)
        })
        .await
    }

    /// It keeps its place for as long as it reads, even if this future is dropped.
    async fn report<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let place = self.report_places.clone().acquire_owned().await;
        self.read(move |connection, namespace| {
            let _place = place;
            read(connection, namespace)
        })
        .await
    }
}

#[async_trait]
impl BooksStore for SqliteBooks {
    fn namespace(&self) -> &Namespace {
        &self.store.namespace
    }

    fn identity(&self) -> Option<usize> {
        Some(Arc::as_ptr(&self.store).addr())
    }

    fn kind_for_metrics(&self) -> &'static str {
        "sqlite"
    }

    fn injected_clock(&self) -> Option<Arc<dyn Clock>> {
        self.store.clock.clone()
    }

    async fn execute(&self, op: BoundOp, deadline: Instant) -> Result<Outcome, StoreError> {
        by_deadline(deadline, self.prepare()).await?;
        self.store
            .node
            .call(op, Deadline::until(Some(deadline)))
            .await
    }

    async fn due(&self, limit: usize) -> Result<Vec<(CellKey, Vec<u8>)>, StoreError> {
        let now = self.store.clock.as_deref().unwrap_or(&SystemClock).now();
        self.read(move |connection, _| {
            let mut statement = connection.prepare(include_str!("sql/due.sql"))?;
            statement
                .query_map((now.as_unix_micros() as i64, limit as i64), cell_in)?
                .collect()
        })
        .await
    }

    async fn postings(&self, page: &Page) -> Result<Vec<Posting>, StoreError> {
        let page = page.clone();
        self.report(move |connection, namespace| journal::postings(connection, namespace, &page))
            .await
    }

    async fn charges(&self, wanted: &Charges) -> Result<Vec<Sum>, StoreError> {
        let wanted = wanted.clone();
        self.report(move |connection, namespace| journal::charges(connection, namespace, &wanted))
            .await
    }

    async fn cells(
        &self,
        prefix: &[u8],
        after: CellKey,
        limit: usize,
    ) -> Result<Vec<(CellKey, Vec<u8>)>, StoreError> {
        let wanted = (prefix.to_vec(), *after.as_bytes(), limit as i64);
        self.report(move |connection, _| {
            let mut statement = connection.prepare(include_str!("sql/cells.sql"))?;
            statement.query_map(wanted, cell_in)?.collect()
        })
        .await
    }

    async fn activities(
        &self,
        accounts: &[Holder],
        period: &Range<Timestamp>,
    ) -> Result<Vec<Activity>, StoreError> {
        let (accounts, period) = (accounts.to_vec(), period.clone());
        self.report(move |connection, _| journal::activities(connection, &accounts, &period))
            .await
    }
}

fn cell_in(row: &rusqlite::Row<'_>) -> rusqlite::Result<(CellKey, Vec<u8>)> {
    Ok((row.get::<_, [u8; 16]>(0)?.into(), row.get(1)?))
}
