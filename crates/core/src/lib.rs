//! The pure part of Catraca: the limiting algorithms, the idempotency state machine, the stored format and the
//! [`Store`] trait. Nothing here does I/O or needs a runtime.
//!
//! Applications depend on a store crate, which re-exports what they need. This crate is for writing a store, which
//! is one method: lock the operation's keys, load their cells, read the clock, apply, save.
//!
//! ```
//! use std::{collections::HashMap, sync::Mutex};
//! use catraca_core::{CellKey, Clock, Namespace, Op, Outcome, Store, StoreError, SystemClock, async_trait};
//!
//! struct MapStore(Mutex<HashMap<CellKey, Vec<u8>>>);
//!
//! #[async_trait]
//! impl Store for MapStore {
//!     async fn execute(&self, op: &Op<'_>) -> Result<Outcome, StoreError> {
//!         let op = op.bind(&Namespace::default());
//!         let mut cells = self.0.lock().unwrap();
//!         let (outcome, writes) = op.apply(|key| cells.get(key).map(Vec::as_slice), SystemClock.now())?;
//!         for write in writes {
//!             match write.value() {
//!                 Some(value) => cells.insert(write.key(), value.to_vec()),
//!                 None => cells.remove(&write.key()),
//!             };
//!         }
//!         Ok(outcome)
//!     }
//! }
//! ```

mod bound_op;
mod clock;
mod codec;
mod error;
mod key;
mod limit;
mod name;
mod op;
mod store;
mod timestamp;

pub use async_trait::async_trait;
pub use bound_op::{BoundOp, Write};
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{StoreError, StoreErrorKind};
pub use key::record::KeyState;
pub use limit::decision::{Decision, LimitStatus, Verdict};
pub use name::{CellKey, Namespace, Subject};
pub use op::{Op, Outcome};
pub use store::Store;
pub use timestamp::Timestamp;

/// What Catraca's own crates share. It is not part of the API, and changes in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::bound_op::{Work, group_of};
    pub use crate::codec::{MAX_RESULT_BYTES, corrupt, decode, encode};
    pub use crate::key::idempotency::{ClaimReply, KeyAction, OwnerToken, Settled};
    pub use crate::limit::check::{CounterCharge, Span, check, check_one, just_charged};
    pub use crate::limit::counter::{Counter, Stamp};
    pub use crate::limit::level::Level;
    pub use crate::limit::rate::{MAX_DEBT_NANOS, MAX_LIMIT, MAX_PERIOD, Rate};
    pub use crate::name::{Digest, RuleName, digest};
    pub use crate::op::{CounterAction, NamedCharge, Reply, Request};
    pub use crate::timestamp::micros;
}
