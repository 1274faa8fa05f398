//! Five example services. Each is a policy file in `policies/`, and business handlers.

pub mod crm;
pub mod ledger;
pub mod lookups;
pub mod studio;
pub mod tracking;

mod credential;
mod demo;
mod flags;
mod serve;
mod wallet;

pub use flags::{Flags, OpenStore};
pub use serve::Service;
