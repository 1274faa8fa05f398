//! All of Catraca's HTTP behaviour, and its policy file, free of any framework. Applications use it through
//! `catraca-axum` or `catraca-actix`, which re-export it.
//!
//! ```
//! use catraca_axum::{Caller, Catraca, Policy, Refusal};
//! use catraca_store_memory::MemoryStore;
//!
//! let policy: Policy = r#"
//!     [limit.api]
//!     by = ["account"]
//!     quota = "120/1m"
//!
//!     [idempotency.charges]
//!     routes = ["POST /charges"]
//!     scope = ["account"]
//! "#.parse()?;
//!
//! let gate = Catraca::builder(MemoryStore::new())
//!     .policy(policy)
//!     .identify(|request| match request.bearer_token() {
//!         Some("secret") => Ok(Caller::new().account("acme")),
//!         _ => Err(Refusal::new(401, "unauthorized", "send a valid API key")),
//!     })
//!     .build()?;
//! # Ok::<(), catraca_axum::PolicyError>(())
//! ```

mod body;
mod builder;
mod caller;
mod claim;
mod client_ip;
mod driver;
mod fingerprint;
mod framework;
mod gate;
mod head;
mod json;
mod limits;
mod operator;
mod policy;
mod refusal;
mod replay;
mod rules;
mod upload;

pub use builder::GateBuilder;
pub use caller::Caller;
pub use catraca::*;
pub use claim::ClaimHandle;
pub use gate::Gate;
pub use head::RequestHead;
pub use limits::Limits;
pub use operator::{Explanation, Inquiry, QuotaSource};
pub use policy::{
    Condition, Dialect, IdempotencyRule, LimitRule, Policy, PolicyError, SizeRule, Stage,
};
pub use refusal::{Refusal, RefusalKind};

/// What the adapters, benchmarks and fuzz targets use. It is not part of the API, and changes in any release.
#[doc(hidden)]
pub mod __adapter {
    pub use bytes::Bytes;
    pub use http;

    pub use crate::client_ip::{ClientIp, ForwardingHeader};
    pub use crate::driver::{Visit, Work};
    pub use crate::fingerprint::fingerprint;
    pub use crate::framework::{Download, Framework, Half, Next, Reply};
    pub use crate::head::{Head, HeaderValues, Snapshot};
    pub use crate::rules::KeyFormat;
    pub use crate::upload::Upload;
}
