//! Catraca's rate limits and idempotency keys as a Tower layer, for hyper, tonic and any other
//! service of the `http` crate. Under axum use `catraca-axum`, which builds on this crate.
//!
//! ```no_run
//! use std::convert::Infallible;
//!
//! use catraca_store_memory::MemoryStore;
//! use catraca_tower::{Body, Catraca, Quota};
//! use http::{Request, Response};
//! use hyper_util::rt::{TokioExecutor, TokioIo};
//! use hyper_util::server::conn::auto::Builder;
//! use hyper_util::service::TowerToHyperService;
//! use tower::ServiceBuilder;
//!
//! async fn hello(_: Request<Body>) -> Result<Response<String>, Infallible> {
//!     Ok(Response::new("hello\n".into()))
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let gate = Catraca::builder(MemoryStore::new()).limit_by_ip(Quota::per_minute(120)).build()?;
//!
//!     let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//!     loop {
//!         let (socket, peer) = listener.accept().await?;
//!         let service = ServiceBuilder::new().layer(gate.layer().peer(move |_| Some(peer))).service_fn(hello);
//!         tokio::spawn(async move {
//!             let service = TowerToHyperService::new(service);
//!             Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await
//!         });
//!     }
//! }
//! ```
//!
//! A handler finds the [`Caller`] and the [`Limits`] in its request's extensions.
//! [`RequestClaim::of`] and [`RequestMeter::of`] give it the claim and the meter, and [`reject`]
//! answers with a [`Refusal`]. The feature `tower-0_3`, on by default, selects the version of
//! Tower's traits.

#[cfg(feature = "tower-0_3")]
mod body;
mod convert;
mod frames;
#[cfg(feature = "tower-0_3")]
mod handler;
#[cfg(feature = "tower-0_3")]
mod layer;
mod serve;
mod stack;

#[cfg(feature = "tower-0_3")]
pub use body::Body;
pub use catraca_http::__adapter::api::*;
#[cfg(feature = "tower-0_3")]
pub use handler::{RequestClaim, RequestMeter, read_body, reject};
#[cfg(feature = "tower-0_3")]
pub use layer::{CatracaLayer, CatracaService, ResponseFuture, Tower};

#[doc(hidden)]
pub mod __stack;

/// The [`Gate`] for Tower. The [front page](crate) has a whole server.
///
/// ```
/// use catraca_tower::{Catraca, Quota};
/// use catraca_store_memory::MemoryStore;
///
/// let builder = Catraca::builder(MemoryStore::new());
/// let layer = builder.limit_by_ip(Quota::per_minute(120)).build()?.layer();
/// # Ok::<(), catraca_tower::PolicyError>(())
/// ```
#[cfg(feature = "tower-0_3")]
pub type Catraca = Gate<Tower>;
