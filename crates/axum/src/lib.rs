//! Catraca's rate limits and idempotency keys as an axum layer.
//!
//! ```no_run
//! use std::net::SocketAddr;
//!
//! use axum::{Router, routing::get};
//! use catraca_axum::{Catraca, Quota};
//! use catraca_store_memory::MemoryStore;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let gate = Catraca::builder(MemoryStore::new()).limit_by_ip(Quota::per_minute(120)).build()?;
//!     let app = Router::new().route("/", get(|| async { "hello\n" })).layer(gate.layer());
//!
//!     let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//!     axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//!     Ok(())
//! }
//! ```
//!
//! A policy's routes match the full path, even when the layer is inside `nest`. Handlers can take
//! `Extension<Caller>`, `Extension<Limits>`, a [`RequestClaim`] and a [`RequestMeter`]. The feature
//! `axum-0_8`, on by default, selects the version of axum.
#![cfg(feature = "axum-0_8")]

mod handler;
mod layer;
mod stack;

pub use catraca_http::__adapter::api::*;
pub use handler::{Rejection, RequestClaim, RequestMeter};
pub use layer::{CatracaLayer, CatracaService, ResponseFuture};
pub use stack::Axum;

/// The [`Gate`] for axum. The [front page](crate) has a whole server.
///
/// ```
/// use catraca_axum::{Catraca, Quota};
/// use catraca_store_memory::MemoryStore;
///
/// let builder = Catraca::builder(MemoryStore::new());
/// let layer = builder.limit_by_ip(Quota::per_minute(120)).build()?.layer();
/// # Ok::<(), catraca_axum::PolicyError>(())
/// ```
pub type Catraca = Gate<Axum>;
