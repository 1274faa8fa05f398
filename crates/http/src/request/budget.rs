//! A gate's memory budget for buffered bodies: requests that a rule reads, responses that are being
//! recorded or read whole, and replays. The budget is shared out between callers.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use catraca::__private::{Holder, Share, Shares};
use foldhash::quality::RandomState;

/// A response up to this size does not count against the budget, so that large responses cannot
/// crowd out small ones.
const FREE_RESPONSE_BYTES: usize = 16 << 10;

/// Identifies whose share of a budget a request uses.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Sender<'a> {
    Named(&'a str),
    Address(Option<IpAddr>),
}

#[derive(Debug)]
pub(crate) struct Budget {
    shares: Arc<Shares>,
    small: usize,
    hasher: RandomState,
}

/// The handle through which one sender takes bytes from the budget.
#[derive(Clone, Debug)]
pub(crate) struct BudgetAccount {
    shares: Arc<Shares>,
    holder: Holder,
    /// The sender's bodies up to this size are counted separately from its larger ones, since many
    /// clients may share an address.
    small: usize,
}

/// Bytes that count against a gate's memory budget until they are dropped. To send them, pass the
/// buffer to `Bytes::from_owner`.
#[derive(Debug)]
pub struct Buffer {
    bytes: Vec<u8>,
    share: Option<Share>,
    account: BudgetAccount,
    /// A buffer up to this size does not count against the budget.
    free: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            shares: Arc::new(Shares::new(bytes)),
            small: (bytes / 4096).max(1024),
            hasher: RandomState::default(),
        }
    }

    pub fn account(&self, sender: Sender<'_>) -> BudgetAccount {
        BudgetAccount {
            shares: self.shares.clone(),
            holder: self.hasher.hash_one(sender),
            small: self.small,
        }
    }
}

impl BudgetAccount {
    pub fn request_buffer(self) -> Buffer {
        Buffer {
            bytes: Vec::new(),
            share: None,
            account: self,
            free: 0,
        }
    }

    pub fn response_buffer(self) -> Buffer {
        Buffer {
            free: FREE_RESPONSE_BYTES,
            ..self.request_buffer()
        }
    }

    /// Wraps a response's `bytes` in a buffer, and counts their capacity against the budget. `None`
    /// if the budget has no room.
    pub fn keep(self, bytes: Vec<u8>) -> Option<Buffer> {
        let mut buffer = self.response_buffer();
        buffer
            .count(bytes.capacity())
            .then_some(Buffer { bytes, ..buffer })
    }
}

impl Buffer {
    /// Appends `chunk`, and returns whether the budget had room for it. The budget is charged as
    /// bytes arrive, since otherwise a declared length alone could exhaust it. The capacity
    /// doubles, up to `expected`.
    pub fn push(&mut self, chunk: &[u8], expected: usize) -> bool {
        let (length, capacity) = (self.bytes.len(), self.bytes.capacity());
        let needed = length + chunk.len();
        let grown = needed.max((capacity * 2).min(expected));
        let has_room = needed <= capacity || self.count(grown);
        if needed > capacity && has_room {
            self.bytes.reserve_exact(grown - length);
        }
        // The chunk is kept even if the budget is exhausted, since the next reader must still get
        // the whole body.
        self.bytes.extend_from_slice(chunk);
        has_room
    }

    /// Frees the buffer and returns its bytes to the budget.
    pub(crate) fn release(&mut self) {
        (self.bytes, self.share) = (Vec::new(), None);
    }

    fn count(&mut self, capacity: usize) -> bool {
        let BudgetAccount {
            shares,
            holder,
            small,
        } = &self.account;
        let holder = holder ^ Holder::from(capacity <= *small);
        match &mut self.share {
            _ if capacity <= self.free => true,
            Some(share) => share.try_become(holder, capacity),
            none => {
                *none = shares.try_take(holder, capacity);
                none.is_some()
            }
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
