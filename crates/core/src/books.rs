//! Money: the price of a call, the operations on an account, and the journal entries that record them.

pub(crate) mod account;
pub(crate) mod action;
pub(crate) mod call;
mod cells;
pub(crate) mod decimal;
pub(crate) mod holder;
mod holds;
pub(crate) mod job;
pub(crate) mod jobs;
mod paid_keys;
pub(crate) mod posting;
pub(crate) mod quote;
pub(crate) mod refunds;
pub(crate) mod registry;
pub(crate) mod reply;
pub(crate) mod snapshot;
pub(crate) mod tariff;
pub(crate) mod transfers;

/// An amount of money, in millionths.
pub type Micros = i128;

/// The largest price, credit or debit: 10^12 whole units.
pub const MAX_MICROS: Micros = 1_000_000_000_000_000_000;

/// How long after its lapse a hold or a job can still be charged, in microseconds.
pub const LAPSED_KEPT_FOR: u64 = 7 * 86_400 * 1_000_000;
