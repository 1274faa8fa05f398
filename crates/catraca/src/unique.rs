//! Numbers that are unique across processes, without a request to the OS for randomness each time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Counts up from a random number.
pub(crate) struct Unique {
    start: u128,
    issued: AtomicU64,
}

impl Unique {
    pub fn new() -> Self {
        Self {
            start: uuid::Uuid::new_v4().as_u128(),
            issued: AtomicU64::new(0),
        }
    }

    pub fn next(&self) -> u128 {
        let number = self.issued.fetch_add(1, Relaxed);
        self.start.wrapping_add(number.into())
    }
}
