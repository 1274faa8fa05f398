//! The verbs (operator commands) that the CLI and the admin port share. This module is not part of the public API.
//!
//! A verb is one struct. Its fields are the command's flags, the admin port's JSON and the OpenAPI schema, and its
//! comments are the help text of all three.

pub mod api_keys;
pub mod attributes;
pub mod balances;
pub mod error;
pub mod held_keys;
pub mod length;
pub mod limits;
pub mod period;
pub mod reports;
pub mod verb;
pub mod wording;
