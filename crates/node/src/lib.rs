//! Queuing, batching and health checks for one server, shared by every store that needs I/O. Each
//! store supplies a `Driver`.
//!
//! ```text
//!          ┌─ checks ──────────▶ queue ─▶ workers ─▶ a connection each ─┐
//! call ────┼─ keys ────────────▶ queue ─▶ workers ─▶ a connection each ─┼─▶ server
//!   │      ├─ large responses ─▶ queue ─▶ workers ─▶ a connection each ─┤
//!   │      └─ the books ───────▶ queue ─▶ workers ─▶ a connection each ─┤
//!   └─ "is it down?" ──────────▶ health ─▶ probe ──▶ its own connection ┘
//! ```
//!
//! A call that is slow or fails is an outage only if the probe fails too. Anything else is
//! overload, which callers can cause, and which therefore never lets a limit fail open.
//!
//! This crate is internal to Catraca's stores. Nothing in it is public API, and any of it may
//! change in any release.

mod batch;
mod call;
mod driver;
mod error;
mod health;
mod loaded;
mod node;
mod probe;
mod queue;
mod settings;
mod sweep;
mod turns;
mod worker;

#[doc(hidden)]
pub use crate::{
    batch::Batch,
    call::{ANY_SIZE, Answer, Deadline, Way, by_deadline},
    driver::{Driver, Round},
    error::{certificate_advice, kind_of_io, runtime_stopped},
    loaded::{Found, Loaded},
    node::Node,
    queue::Workers,
    settings::warn_of_ignored,
    sweep::{SWEEP_BYTES, SWEEP_ROWS, Swept},
};
