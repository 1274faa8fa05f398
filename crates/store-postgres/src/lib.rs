//! Catraca on Postgres 13 or later. The store has its own connections and tables, takes its time from the server,
//! batches calls, and works behind PgBouncer in transaction mode.
//!
//! ```no_run
//! use catraca_store_postgres::{Limit, Limiter, PostgresStore, Quota};
//!
//! # #[tokio::main] async fn main() -> Result<(), catraca_store_postgres::Error> {
//! let store = PostgresStore::connect("postgres://app@localhost/app?sslmode=verify-full").await?;
//! let api = Limit::new("api", Quota::per_minute(120))?;
//! assert!(Limiter::new(store).check(api.of("acme")).await?.is_allowed());
//! # Ok(()) }
//! ```
//!
//! With the feature `sqlx-0_9`, on by default, `PostgresStore::commit` makes an effect happen exactly once.

mod backends;
mod builder;
#[cfg(feature = "sqlx-0_9")]
mod commit;
mod database;
mod error;
mod guess;
mod last_seen;
mod locks;
mod prepared;
mod scan;
mod server;
mod server_clock;
mod store;
mod text;

pub use builder::PostgresStoreBuilder;
pub use catraca::*;
pub use store::PostgresStore;
