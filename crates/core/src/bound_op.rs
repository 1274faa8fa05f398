//! An operation applied to encoded cells.

use smallvec::SmallVec;

use crate::codec::{corrupt, decode, encode};
use crate::key::idempotency::{Cells, KeyAction};
use crate::key::record::{Phase, Record};
use crate::limit::check::{CounterCharge, check};
use crate::limit::counter::Counter;
use crate::name::{Digest, digest};
use crate::op::{CounterAction, Op, Reply, Request};
use crate::{CellKey, Decision, Outcome, StoreError, StoreErrorKind, Timestamp};

/// An [`Op`] that knows its cells. It borrows nothing, so it can be queued or sent to another thread.
#[derive(Clone, Debug)]
pub struct BoundOp {
    keys: SmallVec<[CellKey; 2]>,
    work: Work,
    groups: SmallVec<[u16; 4]>,
}

#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum Work {
    Counters(SmallVec<[CounterCharge; 1]>, CounterAction),
    Key(KeyAction),
}

/// A change to one cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    key: CellKey,
    value: Option<Vec<u8>>,
    expires_at: Timestamp,
}

impl Write {
    /// One of the operation's keys.
    pub fn key(&self) -> CellKey {
        self.key
    }

    /// The cell's new bytes, or `None` to delete it.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The store may drop the cell from this moment of its clock, and never before. Keeping it longer changes no answer.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }

    fn put(key: CellKey, cell: &impl serde::Serialize, expires: u64) -> Self {
        Self {
            key,
            value: Some(encode(cell)),
            expires_at: Timestamp::from_unix_micros(expires),
        }
    }

    fn delete(key: CellKey) -> Self {
        Self {
            key,
            value: None,
            expires_at: Timestamp(0),
        }
    }
}

impl BoundOp {
    pub(crate) fn new(keys: SmallVec<[CellKey; 2]>, work: Work) -> Self {
        Self {
            keys,
            work,
            groups: SmallVec::new(),
        }
    }

    /// Notes which of `op`'s cells must be on one node of a cluster: a tenant's counters, or a key's two cells.
    #[doc(hidden)]
    pub fn grouped(self, op: &Op<'_>) -> Self {
        let mut groups = SmallVec::new();
        match op.request() {
            Request::Counters(named, _) => {
                for named in named.chunk_by(|one, next| one.subject.first() == next.subject.first())
                {
                    let group = group_of(named[0].subject.first().copied());
                    groups.extend(named.iter().map(|_| group));
                }
            }
            Request::Key(name, _) => groups.resize(self.keys.len(), first_two_bytes(name)),
        }
        Self { groups, ..self }
    }

    /// One for each key, after [`grouped`](Self::grouped).
    #[doc(hidden)]
    pub fn groups(&self) -> &[u16] {
        &self.groups
    }

    #[doc(hidden)]
    pub fn work(&self) -> &Work {
        &self.work
    }

    /// `action` on the counters at `places` of a [grouped](Self::grouped) operation.
    #[doc(hidden)]
    pub fn part(&self, places: &[usize], action: CounterAction) -> Self {
        let Work::Counters(charges, _) = &self.work else {
            return self.clone();
        };
        let charges = places.iter().map(|place| charges[*place]).collect();
        Self {
            keys: places.iter().map(|place| self.keys[*place]).collect(),
            groups: places.iter().map(|place| self.groups[*place]).collect(),
            work: Work::Counters(charges, action),
        }
    }

    /// The size of the result that it stores.
    #[doc(hidden)]
    pub fn result_bytes(&self) -> usize {
        match &self.work {
            Work::Key(KeyAction::Complete { result, .. } | KeyAction::Resolve { result, .. }) => {
                result.as_deref().map_or(0, <[u8]>::len)
            }
            _ => 0,
        }
    }

    /// Whether it may be sent again when its reply is lost. A check that runs twice only overcharges.
    #[doc(hidden)]
    pub fn is_repeatable(&self) -> bool {
        !matches!(
            self.work,
            Work::Counters(_, CounterAction::Refund(_) | CounterAction::Reset)
        )
    }

    /// The cells to lock and load. They are distinct and unsorted: sort them first if locks can deadlock.
    pub fn keys(&self) -> &[CellKey] {
        &self.keys
    }

    /// Whether the writes must be durable before they are acknowledged, as an idempotency key's must.
    pub fn needs_durability(&self) -> bool {
        matches!(self.work, Work::Key(_))
    }

    /// Decides the operation from its cells, which `load` gives, and the store's time. It has no other input and no
    /// effect, so a store may call it again after a conflict.
    ///
    /// # Errors
    ///
    /// A cell is corrupt, or from a newer release.
    pub fn apply<'c>(
        &self,
        load: impl Fn(&CellKey) -> Option<&'c [u8]>,
        now: Timestamp,
    ) -> Result<(Outcome, Vec<Write>), StoreError> {
        let mut writes = Vec::new();
        let reply = match &self.work {
            Work::Counters(charges, action) => {
                self.apply_to_counters(charges, action, load, now, &mut writes)?
            }
            Work::Key(action) => self.apply_to_key(action, load, now, &mut writes)?,
        };
        Ok((Outcome(reply), writes))
    }

    fn apply_to_counters<'c>(
        &self,
        charges: &[CounterCharge],
        action: &CounterAction,
        load: impl Fn(&CellKey) -> Option<&'c [u8]>,
        now: Timestamp,
        writes: &mut Vec<Write>,
    ) -> Result<Reply, StoreError> {
        let mut counters = SmallVec::<[Option<Counter>; 4]>::new();
        for key in &self.keys {
            let counter = load(key).map(decode_counter).transpose();
            counters.push(discard_corrupt(
                counter,
                matches!(action, CounterAction::Reset),
                *key,
                writes,
            )?);
        }
        let (reply, changed) = action.apply(charges, &mut counters, now);
        for ((key, counter), changed) in self.keys.iter().zip(&counters).zip(changed) {
            if let (Some(counter), true) = (counter, changed) {
                writes.push(Write::put(*key, counter, counter.expires_at().0));
            }
        }
        Ok(reply)
    }

    fn apply_to_key<'c>(
        &self,
        action: &KeyAction,
        load: impl Fn(&CellKey) -> Option<&'c [u8]>,
        now: Timestamp,
        writes: &mut Vec<Write>,
    ) -> Result<Reply, StoreError> {
        let forgetting = matches!(action, KeyAction::Forget);
        let (record_key, lease_key) = (self.keys[0], self.keys.get(1).copied());
        let record = load(&record_key).map(decode_record).transpose();
        let record = discard_corrupt(record, forgetting, record_key, &mut Vec::new())?;
        let lease = match lease_key {
            Some(key) => {
                discard_corrupt(load(&key).map(decode).transpose(), forgetting, key, writes)?
            }
            None => None,
        };

        let mut cells = Cells::new(record, lease, now.0);
        let reply = cells.apply(action);
        if cells.record_changed {
            let put = |record: &Record| Write::put(record_key, record, record.expires);
            writes.push(cells.record.as_ref().map_or(Write::delete(record_key), put));
        }
        if let (Some(key), true) = (lease_key, cells.lease_changed) {
            writes.push(Write::put(key, &cells.lease, cells.lease.expires()));
        }
        Ok(reply)
    }
}

#[doc(hidden)]
impl AsRef<Self> for BoundOp {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// The group of the counters whose subjects begin with `tenant`, or of those that count everyone together.
#[doc(hidden)]
pub fn group_of(tenant: Option<&str>) -> u16 {
    first_two_bytes(&digest("group", tenant.map(str::as_bytes)))
}

fn first_two_bytes(digest: &Digest) -> u16 {
    u16::from_be_bytes([digest[0], digest[1]])
}

impl CounterAction {
    /// Applies the action to decoded counters, and says which of them need saving.
    pub fn apply(
        &self,
        charges: &[CounterCharge],
        counters: &mut [Option<Counter>],
        now: Timestamp,
    ) -> (Reply, SmallVec<[bool; 16]>) {
        let (valid, spend, as_of) = match self {
            Self::Check { valid } => (valid, true, now),
            Self::Peek { valid, as_of } => (valid, false, now.max(*as_of)),
            Self::Reset => {
                return (
                    Reply::Adjusted,
                    counters
                        .iter_mut()
                        .map(|it| Counter::reset(it, now))
                        .collect(),
                );
            }
            Self::Refund(stamps) => {
                let refunds = counters.iter_mut().zip(stamps).zip(charges);
                let changed = refunds.map(|((counter, stamp), charge)| {
                    Counter::refund(counter, *stamp, charge.cost, now)
                });
                return (Reply::Adjusted, changed.collect());
            }
        };
        if !valid.contains(as_of) {
            return (Reply::Outside(as_of), SmallVec::new());
        }
        let mut changed = SmallVec::<[bool; 16]>::new();
        for (counter, charge) in counters.iter_mut().zip(charges) {
            changed.push(Counter::heal(counter, charge.rate, now));
        }
        let mut decision = Decision::empty();
        check(charges, counters, spend, as_of, &mut decision);
        for (changed, limit) in changed.iter_mut().zip(decision.limits()) {
            *changed |= limit.stamp().is_some();
        }
        (Reply::Decided(decision), changed)
    }
}

fn decode_counter(bytes: &[u8]) -> Result<Counter, StoreError> {
    Some(decode(bytes)?)
        .filter(Counter::is_valid)
        .ok_or_else(corrupt)
}

fn decode_record(bytes: &[u8]) -> Result<Record, StoreError> {
    match decode::<Record>(bytes)? {
        Record {
            phase: Phase::Done { codec, .. },
            ..
        } if codec != Phase::PLAIN => Err(StoreError::new(
            StoreErrorKind::Unsupported,
            format!(
                "a stored result has payload codec {codec}, which this release cannot read: upgrade Catraca"
            ),
        )),
        record => Ok(record),
    }
}

/// Reset and forget are how an operator gets rid of a corrupt cell, so they alone get past one.
fn discard_corrupt<T>(
    cell: Result<Option<T>, StoreError>,
    allowed: bool,
    key: CellKey,
    writes: &mut Vec<Write>,
) -> Result<Option<T>, StoreError> {
    match cell {
        Err(error) if allowed && error.kind() == StoreErrorKind::Corrupt => {
            writes.push(Write::delete(key));
            Ok(None)
        }
        cell => cell,
    }
}
