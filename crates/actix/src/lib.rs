//! Catraca's rate limits and idempotency keys as actix-web middleware.
//!
//! ```no_run
//! use actix_web::{App, HttpServer, web};
//! use catraca_actix::{Catraca, Quota};
//! use catraca_store_memory::MemoryStore;
//!
//! #[actix_web::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // Outside the closure, which runs once for each worker.
//!     let gate = Catraca::builder(MemoryStore::new()).limit_by_ip(Quota::per_minute(120)).build()?;
//!     let app = move || App::new().route("/", web::get().to(|| async { "hello\n" })).wrap(gate.layer());
//!     HttpServer::new(app).bind("127.0.0.1:8080")?.run().await?;
//!     Ok(())
//! }
//! ```
//!
//! A policy's routes match the full path, even when the layer is inside a scope. Handlers can take
//! `ReqData<Caller>`, `ReqData<Limits>`, a [`RequestClaim`] and a [`RequestMeter`]. Stop the server
//! with [`shut_down`].

mod adopter;
mod body;
mod convert;
mod handler;
mod layer;
mod shutdown;

pub use catraca_http::__adapter::api::*;
pub use convert::Actix;
pub use handler::{Committed, Rejection, RequestClaim, RequestMeter};
pub use layer::{CatracaLayer, CatracaService, ResponseFuture};
pub use shutdown::shut_down;

/// The [`Gate`] for actix-web. The [front page](crate) has a whole server.
///
/// ```
/// use catraca_actix::{Catraca, Quota};
/// use catraca_store_memory::MemoryStore;
///
/// let builder = Catraca::builder(MemoryStore::new());
/// let layer = builder.limit_by_ip(Quota::per_minute(120)).build()?.layer();
/// # Ok::<(), catraca_actix::PolicyError>(())
/// ```
pub type Catraca = Gate<Actix>;
