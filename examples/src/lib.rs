//! Eight example services. Each is a policy file in `policies/`, and business handlers.

pub mod crm;
pub mod inference;
pub mod ledger;
pub mod lookups;
pub mod orders;
pub mod prepaid;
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
