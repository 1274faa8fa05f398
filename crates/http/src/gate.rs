//! The `Gate` type, which an application builds, mounts and operates.

pub(crate) mod adapter;
pub(crate) mod balances;
pub(crate) mod builder;
pub(crate) mod explain_balances;
pub(crate) mod grants;
pub(crate) mod handle;
pub(crate) mod logged;
pub(crate) mod manual;
mod mounted;
pub(crate) mod operator;
mod reports;
pub(crate) mod simulation;
