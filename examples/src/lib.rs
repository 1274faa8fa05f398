//! Seven example services. Each is a policy file in `policies/`, and business handlers.

pub mod crm;
pub mod inference;
pub mod ledger;
pub mod lookups;
pub mod orders;
pub mod studio;
pub mod tracking;

mod credential;
mod demo;
mod flags;
mod request_id;
mod serve;
mod wallet;

pub use flags::{Flags, Framework, OpenStore};
pub use serve::Service;

/// Compiles the Rust in the documentation.
#[cfg(doctest)]
mod documents {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/client.md")]
    struct Client;
    #[doc = include_str!("../../docs/exactly-once.md")]
    struct ExactlyOnce;
    #[doc = include_str!("../../docs/governor.md")]
    struct Governor;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../../docs/tower.md")]
    struct Tower;
    #[doc = include_str!("../../docs/without-http.md")]
    struct WithoutHttp;
    #[doc = include_str!("../../docs/idempotency.md")]
    struct Idempotency;
    #[doc = include_str!("../../docs/metering.md")]
    struct Metering;
    #[doc = include_str!("../../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../../docs/stores.md")]
    struct Stores;
    #[doc = include_str!("../../docs/tower-governor.md")]
    struct TowerGovernor;
}
