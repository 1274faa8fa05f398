//! The memory that all responses share for what is kept of them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each has so much for itself, so that large bodies cannot keep small ones from being read.
const OWN_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

/// One response's part of the budget, which goes back when this is dropped.
pub struct Room {
    budget: Budget,
    taken: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    pub fn room(&self) -> Room {
        Room {
            budget: self.clone(),
            taken: None,
        }
    }
}

impl Room {
    /// Returns whether it has room for `bytes` in all.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let held = OWN_BYTES + self.taken.as_ref().map_or(0, |it| it.num_permits());
        let missing = u32::try_from(bytes.saturating_sub(held)).unwrap_or(u32::MAX);
        if missing == 0 {
            return true;
        }
        let Ok(more) = self.budget.0.clone().try_acquire_many_owned(missing) else {
            return false;
        };
        match &mut self.taken {
            Some(taken) => taken.merge(more),
            None => self.taken = Some(more),
        }
        true
    }

    pub fn give_back(&mut self) {
        self.taken = None;
    }
}
