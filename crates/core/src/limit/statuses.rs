//! The limits of a decision. A decision is moved several times on its way to the caller, so it holds only one status
//! in place. Longer lists reuse their thread's buffers, so that a warm check still allocates nothing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::LimitStatus;

const SPARE_BUFFERS: usize = 8;

thread_local! {
    static SPARES: RefCell<Vec<Vec<LimitStatus>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Statuses {
    None,
    One(LimitStatus),
    Many(Buffer),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Buffer(Vec<LimitStatus>);

impl Statuses {
    #[inline(always)]
    pub fn push(&mut self, status: LimitStatus) {
        match self {
            Self::None => *self = Self::One(status),
            Self::One(first) => *self = Self::Many(Buffer::of(*first, status)),
            Self::Many(buffer) => buffer.0.push(status),
        }
    }
}

impl Buffer {
    fn of(first: LimitStatus, second: LimitStatus) -> Self {
        let mut statuses = SPARES
            .try_with(|spares| spares.borrow_mut().pop())
            .ok()
            .flatten()
            .unwrap_or_default();
        statuses.extend([first, second]);
        Self(statuses)
    }
}

impl Drop for Buffer {
    /// Passes no reference on, which would keep every decision out of registers.
    #[inline(always)]
    fn drop(&mut self) {
        recycle(std::mem::take(&mut self.0));
    }
}

#[inline(never)]
fn recycle(mut statuses: Vec<LimitStatus>) {
    statuses.clear();
    let _ = SPARES.try_with(|spares| {
        if spares.borrow().len() < SPARE_BUFFERS {
            spares.borrow_mut().push(statuses);
        }
    });
}

impl Deref for Statuses {
    type Target = [LimitStatus];

    #[inline]
    fn deref(&self) -> &[LimitStatus] {
        match self {
            Self::None => &[],
            Self::One(status) => std::slice::from_ref(status),
            Self::Many(buffer) => &buffer.0,
        }
    }
}

impl DerefMut for Statuses {
    fn deref_mut(&mut self) -> &mut [LimitStatus] {
        match self {
            Self::None => &mut [],
            Self::One(status) => std::slice::from_mut(status),
            Self::Many(buffer) => &mut buffer.0,
        }
    }
}
