//! How the verbs of balances print.

pub mod listings;
pub mod tables;
