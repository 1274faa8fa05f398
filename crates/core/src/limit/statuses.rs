//! A list that reuses its thread's last buffer. A decision is moved several times on its way to the caller, so it keeps its
//! limits out of line, and a warm check still allocates nothing.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use crate::limit::status::LimitStatus;

thread_local! {
    static SPARE: Cell<Vec<LimitStatus>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Statuses(Vec<LimitStatus>);

impl Statuses {
    #[inline]
    pub fn new() -> Self {
        // A thread that is ending has no spare any more.
        let mut buffer = SPARE.try_with(Cell::take).unwrap_or_default();
        buffer.clear();
        Self(buffer)
    }
}

impl Drop for Statuses {
    #[inline]
    fn drop(&mut self) {
        let buffer = std::mem::take(&mut self.0);
        let _ = SPARE.try_with(|spare| spare.set(buffer));
    }
}

impl Deref for Statuses {
    type Target = Vec<LimitStatus>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Statuses {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
