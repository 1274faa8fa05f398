//! The output of the commands that work on balances.

pub mod listings;
pub mod tables;
