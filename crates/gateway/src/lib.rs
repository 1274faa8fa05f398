//! A Catraca policy as a reverse proxy, in front of an API in any language. `catraca serve` is this
//! crate with flags, and `docs/gateway.md` is its manual.
//!
//! ```no_run
//! use catraca_gateway::Gateway;
//! use catraca_store_memory::MemoryStore;
//! use catraca_tower::{Catraca, Policy};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let gateway = Gateway::builder("http://127.0.0.1:5000")
//!         .keys("keys.toml")
//!         .build(Catraca::builder(MemoryStore::new()), Policy::from_file("policy.toml")?)?;
//!
//!     let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//!     gateway.serve(listener, std::future::pending()).await;
//!     Ok(())
//! }
//! ```
//!
//! Limits, idempotency keys and prices are enforced by the gate, from `catraca-tower`. The `admin` feature adds the
//! admin port and its console, and the `webhooks` feature adds webhook delivery.

mod access_log;
mod account;
mod activity;
#[cfg(feature = "admin")]
mod admin;
mod builder;
mod call_usage;
mod client_shares;
mod cors;
mod download;
mod error;
mod forward;
mod front;
mod gateway;
mod header_names;
mod headers;
mod identity;
mod json_members;
mod model_request;
mod outgoing;
mod readiness;
mod refusals;
mod relay;
mod server;
mod settings;
mod shared;
mod socket;
mod tasks;
mod threads;
mod transfer;
mod tunnel;
mod upstream;
mod usage;
#[cfg(feature = "admin")]
#[doc(hidden)]
pub mod verbs;
#[cfg(feature = "webhooks")]
mod webhooks;

pub use access_log::writer::AccessLog;
#[cfg(feature = "admin")]
pub use admin::AdminPort;
pub use builder::GatewayBuilder;
pub use error::GatewayError;
pub use gateway::Gateway;
pub use identity::api_key::{ApiKey, IssuedApiKey, NewApiKey};
pub use identity::database_keys::DatabaseKeys;
pub use identity::key_file::new_key;
pub use identity::keys::ApiKeys;
pub use settings::check_policy;
#[cfg(feature = "webhooks")]
pub use webhooks::WebhookEndpoint;
