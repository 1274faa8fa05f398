use catraca::{Completion, Error};
use sqlx::{AssertSqlSafe, Postgres, Transaction};

use crate::PostgresStore;
use crate::error::{UNDEFINED_TABLE, classify, has_code};
use crate::text::{Cell, run, take_time};

impl PostgresStore {
    /// Commits `transaction` together with the key's result, or neither, and gives the result back. Begin the
    /// transaction after the claim, at any isolation level. The store needs no connection of the application's pool.
    ///
    /// ```
    /// use catraca_store_postgres::{Claim, PostgresStore};
    ///
    /// async fn pay(store: &PostgresStore, pool: &sqlx::PgPool, claim: Claim) -> Result<i64, Box<dyn std::error::Error>> {
    ///     let mut transaction = pool.begin().await?;
    ///     let insert = sqlx::query_scalar("INSERT INTO payments (amount) VALUES (5) RETURNING id");
    ///     let id: i64 = insert.fetch_one(&mut *transaction).await?;
    ///     Ok(store.commit(transaction, claim.completion(id)?).await?)
    /// }
    /// ```
    ///
    /// If the commit's reply is lost, the store finds out what happened, and succeeds if it did commit.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] after a takeover, [`Error::Invalid`] if the transaction is on another database, or the server's
    /// error, such as a serialization failure. A retry then gets the result, or runs the work again from a clean state.
    pub async fn commit<T>(
        &self,
        mut transaction: Transaction<'_, Postgres>,
        completion: Completion<T>,
    ) -> Result<T, Error> {
        let server = self.0.node.driver();
        let namespace = &self.0.namespace;
        let cells = &server.cells;
        let key = completion.record_key(namespace);
        let failure = |error| match has_code(&error, &[UNDEFINED_TABLE]) {
            true => Completion::<T>::other_database(),
            false => classify(error).into(),
        };

        let fence = include_str!("sql/fence.sql").to_owned()
            + &server.read_sql(&[key], i32::MAX as usize, "FOR UPDATE");
        let loaded = async {
            let mut rows = run(&mut transaction, fence).await?;
            let now = server.clock.or_injected(take_time(&mut rows)?);
            Ok((rows.last().map(Cell::read).transpose()?, now))
        };
        let write = loaded.await.map_err(failure).and_then(|(record, now)| {
            completion.fence(
                namespace,
                record.as_ref().and_then(|record| record.found.value()),
                now,
            )
        });
        let saved = match write {
            Ok(write) => {
                // Bound, since the application's connection may log its statements.
                let update = AssertSqlSafe(format!(
                    "UPDATE {cells} SET value = $1, expires_at = $2 WHERE key = $3::uuid"
                ));
                let expires_at = write.expires_at().as_unix_micros() as i64;
                let update = sqlx::query(update)
                    .persistent(false)
                    .bind(write.value())
                    .bind(expires_at)
                    .bind(key.to_string());
                update.execute(&mut *transaction).await.map_err(failure)
            }
            Err(error) => Err(error),
        };
        let error = match saved {
            Ok(_) => match transaction.commit().await {
                Ok(()) => return Ok(completion.committed()),
                Err(error) => classify(error).with_possible_write().into(),
            },
            Err(error) => {
                // A connection that cannot roll back is broken, and the server does it.
                let _ = transaction.rollback().await;
                error
            }
        };
        completion.failed(error).await
    }
}
