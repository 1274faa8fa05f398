//! Rate limits and idempotency keys that behave the same on every store.
//!
//! Each store crate re-exports all of this, so an application depends on its store alone.
//! `catraca-axum`, `catraca-actix` and `catraca-tower` add HTTP.
//!
//! ```
//! use catraca_store_memory::{Error, Idempotency, Key, Limit, Limiter, MemoryStore, Quota};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Error> {
//!     let store = MemoryStore::new();
//!
//!     let limiter = Limiter::new(store.clone());
//!     let emails = Limit::new("emails", Quota::per_hour(1))?;
//!     assert!(limiter.check(emails.of("acme")).await?.is_allowed());
//!     assert!(!limiter.check(emails.of("acme")).await?.is_allowed());
//!
//!     let keys = Idempotency::new(store);
//!     let key = Key::new("acme", "order-7");
//!     let first = keys.run_once(&key, |_| async { Ok::<_, Error>(500 - 5) }).await?;
//!     let again = keys.run_once(&key, |_| async { Ok::<_, Error>(495 - 5) }).await?;
//!     assert_eq!((first.value, again.value, again.replayed), (495, 495, true));
//!     Ok(())
//! }
//! ```
//!
//! The module [`books`] has prepaid balances. The features `tracing` and `metrics` add ready-made [`Observer`]s,
//! and `seal` adds `KeyRing`, which encrypts stored results.

mod api;
pub mod books;
mod breaker;
mod detached;
mod error;
mod finisher;
mod gauges;
mod grants;
mod idempotency;
mod idle_timer;
mod label;
mod limiter;
#[cfg(feature = "tracing")]
mod log_throttle;
mod notes;
mod observer;
mod seal;
mod shares;
mod ticket;
mod unique;
mod usage;

pub use api::*;

#[doc(hidden)]
pub mod __private;
