//! All of Catraca's HTTP behaviour, and its policy file, independent of any framework. Applications
//! use this crate through `catraca-axum`, `catraca-actix` or `catraca-tower`, which re-export it.
//!
//! ```no_run
//! use axum::{Router, routing::post};
//! use catraca_axum::{Caller, Catraca, Policy, Refusal};
//! use catraca_store_memory::MemoryStore;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let policy: Policy = r#"
//!         [limit.api]
//!         by = ["account"]
//!         quota = "120/1m"
//!
//!         [idempotency.charges]
//!         routes = ["POST /charges"]
//!         scope = ["account"]
//!     "#.parse()?;
//!
//!     let gate = Catraca::builder(MemoryStore::new())
//!         .policy(policy)
//!         .identify(|request| match request.bearer_token() {
//!             Some("secret") => Ok(Caller::new().account("acme")),
//!             _ => Err(Refusal::new(401, "unauthorized", "send a valid API key")),
//!         })
//!         .build()?;
//!     let app = Router::new().route("/charges", post(|| async { "charged" })).layer(gate.layer());
//!
//!     axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?;
//!     Ok(())
//! }
//! ```

mod api;
mod caller;
mod framework;
mod gate;
mod grpc;
mod head;
mod hooks;
mod plan;
mod policy;
mod purpose;
mod refusal;
mod request;
mod snapshot;
mod stages;
mod stray;
mod upload;

pub use api::*;

#[doc(hidden)]
pub mod __adapter;
