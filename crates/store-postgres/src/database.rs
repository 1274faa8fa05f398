//! Where the tables are, and connecting to them.

use std::time::Duration;

use catraca::{StoreError, StoreErrorKind};
use sqlx::{Connection, PgConnection, Row};

use crate::error::{UNDEFINED_TABLE, classify, has_code, misconfigured};
use crate::hosts::Hosts;
use crate::text::run;

const VERSION: i32 = 1;
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// "catraca" in ASCII.
const MIGRATION_LOCK: i64 = 0x0063_6174_7261_6361;

pub(crate) struct Database {
    pub hosts: Hosts,
    pub schema: Option<String>,
    pub prefix: String,
    pub auto_migrate: bool,
}

impl Database {
    pub fn table(&self, name: &str) -> String {
        match &self.schema {
            Some(schema) => format!("\"{schema}\".\"{}{name}\"", self.prefix),
            None => format!("\"{}{name}\"", self.prefix),
        }
    }

    /// Proves that the schema is this release's, and that the role may do all that the store does.
    pub async fn check(&self) -> Result<(), StoreError> {
        let Ok(connected) = tokio::time::timeout(START_TIMEOUT, self.hosts.connect()).await else {
            let message = "Postgres did not accept a connection in time";
            return Err(StoreError::new(StoreErrorKind::Timeout, message));
        };
        let mut connection = connected?;
        self.check_schema(&mut connection).await?;

        let cells = self.table("cells");
        let rights = format!(include_str!("sql/rights.sql"), cells = cells);
        let missing = run(&mut connection, rights).await.map_err(classify)?;
        let _ = connection.close().await;

        match missing.first().map(|row| row.try_get::<&str, _>(0)) {
            Some(Ok(right)) => Err(misconfigured(format!(
                "the role lacks {right} on {cells}: grant it SELECT, INSERT, UPDATE and DELETE"
            ))),
            _ => Ok(()),
        }
    }

    /// Creates the tables if they are missing and that is allowed.
    pub async fn check_schema(&self, connection: &mut PgConnection) -> Result<(), StoreError> {
        let table = self.table("version");
        let version = match self.version(connection).await {
            Err(error) if has_code(&error, &[UNDEFINED_TABLE]) && self.auto_migrate => {
                self.create(connection).await
            }
            Err(error) if has_code(&error, &[UNDEFINED_TABLE]) => {
                let message = format!("{table} is missing: run `migrate` on the builder first");
                return Err(misconfigured(message));
            }
            version => version,
        };

        match version.map_err(classify)? {
            VERSION => Ok(()),
            other => Err(StoreError::new(
                StoreErrorKind::Unsupported,
                format!(
                    "{table} has schema {other}, and this release reads {VERSION}: upgrade Catraca"
                ),
            )),
        }
    }

    /// The server gives up first, since it would not notice that we have.
    async fn version(&self, connection: &mut PgConnection) -> Result<i32, sqlx::Error> {
        let table = self.table("version");
        let sql = format!("SET LOCAL statement_timeout = '3s'; SELECT max(version) FROM {table}");
        let rows = run(connection, sql).await?;
        rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
    }

    /// Under a lock of the transaction, since one of the session would not survive a pooler.
    async fn create(&self, connection: &mut PgConnection) -> Result<i32, sqlx::Error> {
        let schema = self.schema.as_deref().unwrap_or("pg_catalog");
        let place = match &self.schema {
            Some(schema) => format!("'{schema}'"),
            None => "current_schema()".into(),
        };

        // Queries on the catalog see what the last holder of the lock made, which a cached look-up might not.
        let survey = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT FROM pg_advisory_xact_lock({MIGRATION_LOCK});
             SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}'),
                    EXISTS (SELECT FROM pg_tables WHERE schemaname = {place} AND tablename = '{}version')",
            self.prefix
        );
        let found = run(connection, survey)
            .await?
            .pop()
            .ok_or(sqlx::Error::RowNotFound)?;
        let has_schema: bool = found.try_get(0)?;
        let has_tables: bool = found.try_get(1)?;

        let mut sql = String::new();
        if !has_schema {
            sql += &format!("CREATE SCHEMA \"{schema}\";");
        }
        if !has_tables {
            sql += &format!(
                include_str!("sql/schema.sql"),
                version = self.table("version"),
                cells = self.table("cells")
            );
        }
        run(connection, sql + "COMMIT").await?;
        self.version(connection).await
    }
}
