use std::path::PathBuf;

use axum::response::Response;
use catraca_axum::{Refusal, RequestClaim};
use catraca_store_sqlite::SqliteStore;
use catraca_store_sqlite::rusqlite::{self, Connection, TransactionBehavior};

use super::{Transfer, Trouble};
use crate::demo::database_down;

pub struct Books {
    store: SqliteStore,
    path: PathBuf,
}

impl Books {
    pub fn open(store: SqliteStore, path: PathBuf) -> rusqlite::Result<Self> {
        Connection::open(&path)?.execute_batch(include_str!("schema.sql"))?;
        Ok(Self { store, path })
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(Connection) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let path = self.path.clone();
        tokio::task::spawn_blocking(move || work(Connection::open(path).map_err(database_down)?))
            .await
            .map_err(database_down)?
    }

    pub(super) async fn transfer(
        &self,
        transfer: Transfer,
        claim: RequestClaim,
        trouble: Trouble,
    ) -> Result<Response, Refusal> {
        let store = self.store.clone();
        let work = move |mut db: Connection| {
            let transaction = db
                .transaction_with_behavior(TransactionBehavior::Immediate)
                .map_err(database_down)?;
            let row = (
                &transfer.id,
                &transfer.owner,
                &transfer.reference,
                transfer.amount,
            );
            transaction
                .execute("INSERT INTO transfers VALUES (?1, ?2, ?3, ?4)", row)
                .map_err(database_down)?;

            std::thread::sleep(trouble.hold);
            trouble.crash_at("before-commit");
            let response = if trouble.commit_alone {
                transaction.commit().map_err(database_down)?;
                transfer.response()
            } else {
                let completion = claim.completion(transfer.response())?;
                store.commit(transaction, completion)?
            };
            trouble.crash_at("after-commit");
            Ok(response)
        };
        self.with(work).await
    }

    pub async fn count(&self, owner: String, reference: String) -> Result<i64, Refusal> {
        let count = "SELECT count(*) FROM transfers WHERE owner = ?1 AND reference = ?2";
        self.with(move |db| {
            db.query_row(count, [owner, reference], |row| row.get(0))
                .map_err(database_down)
        })
        .await
    }
}
