//! Catraca on Postgres 13 or later. The store has its own connections and tables, takes its time
//! from the server, batches calls, and works behind PgBouncer in transaction mode.
//!
//! ```no_run
//! use catraca_store_postgres::{Limit, Limiter, PostgresStore, Quota};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), catraca_store_postgres::Error> {
//!     let store = PostgresStore::connect("postgres://app@localhost/app?sslmode=verify-full").await?;
//!     let api = Limit::new("api", Quota::per_minute(120))?;
//!     assert!(Limiter::new(store).check(api.of("acme")).await?.is_allowed());
//!     Ok(())
//! }
//! ```
//!
//! An effect happens exactly once if the key's result commits in the application's own transaction.
//!
//! | Driver | Feature | Method of [`PostgresStore`] |
//! |---|---|---|
//! | sqlx 0.9 | `sqlx-0_9`, on by default | `commit` |
//! | sqlx 0.8 | `sqlx-0_8` | `commit_sqlx_0_8` |
//! | tokio-postgres 0.7 | `tokio-postgres-0_7` | `commit_tokio_postgres_0_7` |
//! | Any other | none | [`fence`](PostgresStore::fence) |

mod api_keys;
mod backends;
mod books_store;
mod builder;
#[cfg(any(
    feature = "sqlx-0_9",
    feature = "sqlx-0_8",
    feature = "tokio-postgres-0_7"
))]
mod commit;
mod database;
mod error;
mod fence;
mod guess;
mod hosts;
mod id_index;
mod journal;
mod last_seen;
mod locks;
mod outbox;
mod prepared;
mod probe;
mod readers;
mod scan;
mod server;
mod server_clock;
mod store;
mod table;
mod text;
mod url;

pub use builder::PostgresStoreBuilder;
pub use catraca::__private::api::*;
pub use fence::Fence;
pub use store::PostgresStore;
