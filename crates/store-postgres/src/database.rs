//! Where the tables are, and the statements on them.
//!
//! Statements go as text, several to a round trip, and none is prepared, so any pooler can carry them. All that is
//! put into them is hex, integers and validated names.

use std::sync::Arc;
use std::time::Duration;

use catraca::__private::{Loaded, SWEEP_ROWS};
use catraca::{Clock, StoreError, StoreErrorKind, Timestamp};
use catraca_core::{CellKey, Write};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};

use crate::error::{UNDEFINED_TABLE, classify, has_code, misconfigured};

const VERSION: i32 = 1;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// `now()` would be the start of the transaction, before its wait for locks.
const SERVER_TIME: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
/// "catraca" in ASCII.
const MIGRATION_LOCK: i64 = 0x0063_6174_7261_6361;

pub(crate) struct Database {
    pub options: PgConnectOptions,
    pub schema: Option<String>,
    pub prefix: String,
    pub auto_migrate: bool,
    pub clock: Option<Arc<dyn Clock>>,
}

pub(crate) async fn run(
    connection: &mut PgConnection,
    sql: String,
) -> Result<Vec<PgRow>, sqlx::Error> {
    connection
        .fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)))
        .await
}

impl Database {
    pub fn table(&self, name: &str) -> String {
        let schema = self
            .schema
            .as_ref()
            .map(|schema| format!("\"{schema}\"."))
            .unwrap_or_default();
        format!("{schema}\"{}{name}\"", self.prefix)
    }

    /// A connection on which the schema is known to be this release's.
    pub async fn connect(&self) -> Result<PgConnection, StoreError> {
        let silent = |_| {
            StoreError::new(
                StoreErrorKind::Timeout,
                "Postgres did not accept a connection in time",
            )
        };
        let connecting =
            tokio::time::timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&self.options));
        let mut connection = connecting.await.map_err(silent)?.map_err(classify)?;
        let version = match self.version(&mut connection).await {
            Err(error) if has_code(&error, &[UNDEFINED_TABLE]) && self.auto_migrate => {
                self.create(&mut connection).await
            }
            Err(error) if has_code(&error, &[UNDEFINED_TABLE]) => {
                return Err(misconfigured(format!(
                    "{} is missing: run `migrate` on the builder first",
                    self.table("version")
                )));
            }
            version => version,
        };
        match version.map_err(classify)? {
            VERSION => Ok(connection),
            other => Err(StoreError::new(
                StoreErrorKind::Unsupported,
                format!(
                    "{} has schema {other}, and this release reads {VERSION}: upgrade Catraca",
                    self.table("version")
                ),
            )),
        }
    }

    async fn version(&self, connection: &mut PgConnection) -> Result<i32, sqlx::Error> {
        let rows = run(
            connection,
            format!("SELECT max(version) FROM {}", self.table("version")),
        )
        .await?;
        rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
    }

    /// Under a lock of the transaction, since one of the session would not survive a pooler.
    async fn create(&self, connection: &mut PgConnection) -> Result<i32, sqlx::Error> {
        let (version, schema) = (
            self.table("version"),
            self.schema.as_deref().unwrap_or("pg_catalog"),
        );
        // Queries on the catalog see what the last holder of the lock made, which a cached look-up might not.
        let place = self
            .schema
            .as_ref()
            .map_or("current_schema()".into(), |schema| format!("'{schema}'"));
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
        let mut sql = String::new();
        if !found.try_get::<bool, _>(0)? {
            sql += &format!("CREATE SCHEMA \"{schema}\";");
        }
        if !found.try_get::<bool, _>(1)? {
            sql += &format!(
                include_str!("sql/schema.sql"),
                version = version,
                cells = self.table("cells")
            );
        }
        run(connection, sql + "COMMIT").await?;
        self.version(connection).await
    }

    /// Runs `sql`, whose rows are a key, a value and whether it is locked, into `cells`. Returns the time after it.
    pub async fn load(
        &self,
        connection: &mut PgConnection,
        sql: String,
        cells: &mut Loaded,
    ) -> Result<Timestamp, sqlx::Error> {
        let mut rows = run(connection, format!("{sql}SELECT {SERVER_TIME}")).await?;
        let server_time: i64 = rows.pop().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
        // Backwards, so that a locked row wins over the unlocked read that follows it.
        for row in rows.iter().rev().filter(|row| !row.is_empty()) {
            let value = row
                .try_get::<Option<&str>, _>(1)?
                .map(hex::decode)
                .transpose()
                .map_err(undecodable)?;
            cells.set(cell_key(row.try_get(0)?)?, value, row.try_get(2)?);
        }
        Ok(self
            .clock
            .as_ref()
            .map_or(Timestamp::from_unix_micros(server_time as u64), |clock| {
                clock.now()
            }))
    }

    pub fn save_sql(&self, writes: &[&Write]) -> String {
        let column = |cell: fn(&Write) -> String| array(writes.iter().map(|write| cell(write)));
        format!(
            include_str!("sql/save.sql"),
            cells = self.table("cells"),
            keys = column(|write| write.key().to_string()),
            expiries = column(|write| write.expires_at().as_unix_micros().to_string()),
            values = column(|write| write.value().map_or("NULL".into(), hex::encode)),
        )
    }

    pub fn sweep_sql(&self, cursor: CellKey) -> String {
        let now = self.clock.as_ref().map_or(SERVER_TIME.into(), |clock| {
            clock.now().as_unix_micros().to_string()
        });
        format!(
            include_str!("sql/sweep.sql"),
            cells = self.table("cells"),
            cursor = cursor,
            rows = SWEEP_ROWS,
            now = now
        )
    }
}

pub(crate) fn array(items: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", items.collect::<Vec<_>>().join(","))
}

pub(crate) fn cell_key(uuid: &str) -> Result<CellKey, sqlx::Error> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(uuid.replace('-', ""), &mut bytes).map_err(undecodable)?;
    Ok(bytes.into())
}

fn undecodable(error: hex::FromHexError) -> sqlx::Error {
    sqlx::Error::Decode(error.into())
}
