//! A list that reuses its thread's buffers. A decision is moved several times on its way to the caller, so it keeps its
//! limits out of line, and a warm check still allocates nothing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::limit::status::LimitStatus;

const SPARE_BUFFERS: usize = 8;

thread_local! {
    static SPARES: RefCell<Vec<Vec<LimitStatus>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Statuses(Vec<LimitStatus>);

impl Statuses {
    #[inline]
    pub fn new() -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        Self(spare.ok().flatten().unwrap_or_default())
    }
}

impl Drop for Statuses {
    #[inline]
    fn drop(&mut self) {
        self.0.clear();
        // A thread that is ending has no spares any more.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < SPARE_BUFFERS {
                spares.push(std::mem::take(&mut self.0));
            }
        });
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
