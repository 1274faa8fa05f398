//! An operation as the scripts unpack it. Only the names of keys are stored, so the rest may change freely.

use bytes::BufMut;
use catraca_core::__private::{
    CounterAction, CounterCharge, KeyAction, OwnerToken, Rate, Span, Work,
};
use catraca_core::{BoundOp, CellKey};
use smallvec::SmallVec;

use crate::routes::SLOTS;
use crate::script::Script;

/// `catraca:{GROUP}DIGEST` in hex. The braces choose the slot, and no user's text gets near them.
pub(crate) type KeyName = [u8; 46];
const GROUP_IN_NAME: std::ops::Range<usize> = 9..13;

fn key_name(group: u16, cell: &CellKey) -> KeyName {
    let mut name = *b"catraca:{0000}00000000000000000000000000000000";
    let _ = const_hex::encode_to_slice(group.to_be_bytes(), &mut name[GROUP_IN_NAME]);
    let _ = const_hex::encode_to_slice(cell.as_bytes(), &mut name[14..]);
    name
}

/// The slot in which a cluster keeps the keys of `group`.
pub(crate) fn slot_of(group: u16) -> u16 {
    let name = key_name(group, &CellKey::from([0; 16]));
    crc16::State::<crc16::XMODEM>::calculate(&name[GROUP_IN_NAME]) % SLOTS
}

#[derive(Debug)]
pub(crate) struct Request {
    pub script: Script,
    pub keys: SmallVec<[KeyName; 3]>,
    /// The number of keys, and then the operation.
    pub bytes: Vec<u8>,
}

impl Request {
    pub fn of(op: &BoundOp) -> Self {
        let (script, bytes) = match op.work() {
            Work::Counters(charges, action) => (Script::Counters, on_counters(charges, action)),
            Work::Key(action @ KeyAction::Claim { .. }) => (Script::Claim, on_key(op, action)),
            Work::Key(action) => (Script::Settle, on_key(op, action)),
        };
        let cells = op.groups().iter().zip(op.keys());
        Self {
            script,
            keys: cells.map(|(group, cell)| key_name(*group, cell)).collect(),
            bytes,
        }
    }
}

fn on_counters(charges: &[CounterCharge], action: &CounterAction) -> Vec<u8> {
    let (code, valid, as_of, stamps) = match action {
        CounterAction::Check { valid } => (0, *valid, 0, &[][..]),
        CounterAction::Peek { valid, as_of } => (1, *valid, as_of.as_unix_micros(), &[][..]),
        CounterAction::Refund(stamps) => (2, Span::ALWAYS, 0, &stamps[..]),
        CounterAction::Reset => (3, Span::ALWAYS, 0, &[][..]),
    };
    let mut bytes = Vec::with_capacity(26 + 34 * charges.len());
    bytes.extend([charges.len() as u8, code]);
    put(&mut bytes, [valid.from, valid.until, as_of]);
    for (index, charge) in charges.iter().enumerate() {
        let (kind, first, second) = match (stamps.get(index), charge.rate) {
            (Some(stamp), _) => (0, stamp.at, stamp.generation.into()),
            (_, Rate::Sliding { window, .. }) => (0, window, 0),
            (_, Rate::Gcra { interval, .. }) => (1, interval, 0),
            (_, Rate::Fixed { window, .. }) => (2, window, 0),
            (_, Rate::Calendar { start, end, .. }) => (3, start, end),
        };
        bytes.extend([kind, charge.shadow.into()]);
        put(
            &mut bytes,
            [charge.rate.limit(), first, second, charge.cost],
        );
    }
    bytes
}

fn on_key(op: &BoundOp, action: &KeyAction) -> Vec<u8> {
    let nobody = OwnerToken::default();
    let (code, flag, owner, lease, keep, payload) = match action {
        KeyAction::Claim {
            owner,
            lease,
            keep,
            hold,
            job,
            ..
        } => (0, *hold, *owner, *lease, *keep, Some(job.as_bytes())),
        KeyAction::Renew { owner, lease } => (1, false, *owner, *lease, 0, None),
        KeyAction::Complete {
            owner,
            result,
            retention,
        } => (
            2,
            result.is_some(),
            *owner,
            0,
            *retention,
            result.as_deref(),
        ),
        KeyAction::Abandon { owner } => (3, false, *owner, 0, 0, None),
        KeyAction::Release { owner, lease, undo } => (4, *undo, *owner, *lease, 0, None),
        KeyAction::Inspect => (5, false, nobody, 0, 0, None),
        KeyAction::Resolve { result, retention } => (
            6,
            result.is_some(),
            nobody,
            0,
            *retention,
            result.as_deref(),
        ),
        KeyAction::Forget => (7, false, nobody, 0, 0, None),
    };
    let fingerprint = match action {
        KeyAction::Claim { fingerprint, .. } => *fingerprint,
        _ => [0; 32],
    };
    let mut bytes = vec![op.keys().len() as u8, code, flag.into()];
    bytes.extend(owner.0);
    bytes.extend(fingerprint);
    put(&mut bytes, [lease, keep]);
    bytes.extend(payload.unwrap_or_default());
    bytes
}

/// Numbers go as doubles, which is what Lua has. Only a cost can be too large to be exact, and it then never fits.
fn put<const N: usize>(bytes: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        bytes.put_f64_le(number as f64);
    }
}
