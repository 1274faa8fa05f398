use catraca::__node::Found;
use catraca::{Completion, DatabaseError, Error, StoreErrorKind, Timestamp};
use catraca_core::{CellKey, Write};
use sqlx::postgres::{PgDatabaseError, PgTransactionManager};
use sqlx::{AssertSqlSafe, PgConnection, Postgres, Row, Transaction};
use sqlx_core::transaction::TransactionManager;

use crate::PostgresStore;
use crate::error::{UNDEFINED_TABLE, classify, has_code, kind_of};
use crate::text::{Cell, run, take_time, without_comments};

const NO_TRANSACTION: &str = "25P01";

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
    /// Success means that the commit is durable, even where `synchronous_commit` is off. If its reply is lost, the store
    /// finds out what happened, and succeeds if it did commit.
    ///
    /// # Errors
    ///
    /// After any of these, a retry gets the result, or runs the work again from a clean state.
    ///
    /// - [`Error::Lost`] after a takeover.
    /// - [`Error::Invalid`] if `transaction` is a savepoint inside another, or on another database.
    /// - [`Error::Database`] with the server's own error if the application's work fails, as on a deferred constraint.
    /// - [`Error::Store`] if trying again may help, as after a serialization failure or a lost connection.
    pub async fn commit<T>(
        &self,
        mut transaction: Transaction<'_, Postgres>,
        completion: Completion<T>,
    ) -> Result<T, Error> {
        let namespace = &self.0.namespace;
        let key = completion.record_key(namespace);
        let write = match self.lock(&mut transaction, key).await {
            Ok((record, now)) => completion.fence(namespace, record.value(), now),
            Err(error) => Err(error),
        };
        let saved = match write {
            Ok(write) => self.save(&mut transaction, &write).await,
            Err(error) => Err(error),
        };

        let error = match saved {
            Ok(()) => match transaction.commit().await.map_err(of_the_application) {
                Ok(()) => return Ok(completion.committed()),
                Err(Error::Store(error)) => error.with_possible_write().into(),
                Err(error) => error,
            },
            Err(error) => {
                // A connection that cannot roll back is broken, and the server does it.
                let _ = transaction.rollback().await;
                error
            }
        };
        completion.failed(error).await
    }

    /// Locks a key's record in the application's transaction, and returns it with the store's time.
    async fn lock(
        &self,
        connection: &mut PgConnection,
        key: CellKey,
    ) -> Result<(Found, Timestamp), Error> {
        if PgTransactionManager::get_transaction_depth(connection) > 1 {
            return Err(Error::Invalid(
                "`commit` was given a savepoint, which its outer transaction could still undo: give it the outermost one".into(),
            ));
        }

        let server = self.0.node.driver();
        let lock = server.read_sql(&[key], i32::MAX as usize, "FOR UPDATE");
        let sql = [
            include_str!("sql/fence.sql"),
            include_str!("sql/durable.sql"),
            &lock,
        ]
        .concat();

        let mut rows = match run(connection, without_comments(&sql)).await {
            Ok(rows) => rows,
            Err(error) if has_code(&error, &[UNDEFINED_TABLE]) && !is_from_a_trigger(&error) => {
                return Err(Completion::<()>::other_database());
            }
            Err(error) if has_code(&error, &[NO_TRANSACTION]) => {
                return Err(Error::Invalid(
                    "the transaction had ended before its commit".into(),
                ));
            }
            Err(error) => return Err(of_the_application(error)),
        };

        let server_time = take_time(&mut rows).map_err(classify)?;
        let now = server.clock.or_injected(server_time);
        let record = match rows.last().filter(|row| !row.is_empty()) {
            Some(row) => Cell::read(row).map_err(classify)?.found,
            None => Found::Absent,
        };
        Ok((record, now))
    }

    /// The value is bound, since the application's connection may log its statements.
    async fn save(&self, connection: &mut PgConnection, write: &Write) -> Result<(), Error> {
        let cells = &self.0.node.driver().cells;
        let update = format!("UPDATE {cells} SET value = $1, expires_at = $2 WHERE key = $3::uuid");
        sqlx::query(AssertSqlSafe(update))
            .persistent(false)
            .bind(write.value())
            .bind(write.expires_at().as_unix_micros() as i64)
            .bind(write.key().to_string())
            .execute(connection)
            .await
            .map_err(classify)?;
        Ok(())
    }
}

/// An error on the application's connection is the application's own, unless trying again may help.
fn of_the_application(error: sqlx::Error) -> Error {
    let kind = kind_of(&error);
    let is_transient = kind.is_outage() || kind == StoreErrorKind::Overloaded;
    if is_transient || error.as_database_error().is_none() {
        classify(error).into()
    } else {
        Error::Database(DatabaseError::new(error))
    }
}

/// The server says where an error arose only if that was inside a function.
fn is_from_a_trigger(error: &sqlx::Error) -> bool {
    error
        .as_database_error()
        .and_then(|error| error.try_downcast_ref::<PgDatabaseError>())
        .is_some_and(|error| error.r#where().is_some())
}
