//! Idempotency keys: their two cells, and the state machine that updates them.

pub(crate) mod idempotency;
pub(crate) mod record;
