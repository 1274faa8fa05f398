//! What a script answers to one operation: a byte for the kind of reply, and then its fields.

use bytes::Buf;
use catraca::__node::Answer;
use catraca::{Decision, KeyState, LimitStatus, StoreError, StoreErrorKind, Timestamp, Verdict};
use catraca_core::__private::{
    ClaimReply, Counter, CounterCharge, Level, Reply, Settled, Stamp, Work, corrupt, decode,
    just_charged,
};
use catraca_core::{BoundOp, Outcome};
use smallvec::SmallVec;

use crate::error::{from_script, misconfigured};

pub(crate) const NOT_THE_SCRIPTS: &str = "Redis gave a reply that is not the script's";

// The kinds of reply, as in prelude.lua.
const DECIDED: u8 = 0;
const OUTSIDE: u8 = 1;
const ADJUSTED: u8 = 2;
const CLAIM: u8 = 3;
const SETTLED: u8 = 4;
const STATE: u8 = 5;
const CORRUPT: u8 = 6;
const NEWER: u8 = 7;
const EVICTING: u8 = 8;
const FAILED: u8 = 9;
const PACED: u8 = 10;
const LARGE: u8 = 11;
const PUT_OFF: u8 = 12;

const GCRA_CELL_BYTES: usize = 33;

/// `None` if the script left the operation for the next batch.
pub(crate) fn read_answer(op: &BoundOp, bytes: &[u8]) -> Option<Answer> {
    let unsupported = |message| StoreError::new(StoreErrorKind::Unsupported, message);
    let result = match bytes {
        [PUT_OFF] => return None,
        [LARGE, size @ ..] if size.len() == 8 => {
            return Some(Answer::Large((&mut &*size).get_f64_le() as usize));
        }
        [CORRUPT] => Err(corrupt()),
        [NEWER] => Err(unsupported(
            "a stored cell is from a newer release: upgrade Catraca",
        )),
        [EVICTING, policy @ ..] => Err(evicting(&String::from_utf8_lossy(policy))),
        [FAILED, message @ ..] => Err(from_script(&String::from_utf8_lossy(message))),
        _ => read_reply(op, bytes).ok_or_else(|| unsupported(NOT_THE_SCRIPTS)),
    };
    Some(Answer::Done(result.map(Outcome)))
}

fn evicting(policy: &str) -> StoreError {
    misconfigured(format!(
        "Redis may evict idempotency records, since its `maxmemory-policy` is {policy}: set it to noeviction, \
         keep keys in another store, or accept the risk with `allow_eviction(true)`"
    ))
}

fn read_reply(op: &BoundOp, bytes: &[u8]) -> Option<Reply> {
    let (kind, mut body) = bytes.split_first()?;
    match (op.work(), *kind) {
        (Work::Counters(charges, _), DECIDED) => read_decision(charges, body).map(Reply::Decided),
        (Work::Counters(charges, _), PACED) => read_paced(charges, body).map(Reply::Decided),
        (Work::Counters(..), OUTSIDE) => {
            let [now] = take(&mut body)?;
            Some(Reply::Outside(Timestamp::from_unix_micros(now)))
        }
        (Work::Counters(..), ADJUSTED) => Some(Reply::Adjusted),
        (Work::Counters(..), _) => None,
        (Work::Key(_), kind) => read_key_reply(kind, body),
    }
}

fn read_decision(charges: &[CounterCharge], mut body: &[u8]) -> Option<Decision> {
    let [now] = take(&mut body)?;
    let mut limits = SmallVec::<[_; 4]>::new();
    for charge in charges {
        let verdicts = [Verdict::Allowed, Verdict::Denied, Verdict::NeverFits];
        let verdict = *verdicts.get(usize::from(body.try_get_u8().ok()?))?;
        let was_charged = body.try_get_u8().ok()? == 1;
        let [remaining, retry, next_unit, full, at, generation] = take(&mut body)?;
        let level = Level {
            remaining,
            retry,
            next_unit,
            full,
        };
        let stamp = Stamp {
            at,
            generation: generation as u32,
        };
        limits.push(LimitStatus::new(
            charge,
            verdict,
            level,
            was_charged.then_some(stamp),
        ));
    }
    Some(Decision::of(Timestamp::from_unix_micros(now), limits))
}

/// The cells that pace.lua wrote, from which core works out the rest.
fn read_paced(charges: &[CounterCharge], body: &[u8]) -> Option<Decision> {
    if body.len() != GCRA_CELL_BYTES * charges.len() {
        return None;
    }
    let mut limits = SmallVec::<[_; 4]>::new();
    for (cell, charge) in body.chunks(GCRA_CELL_BYTES).zip(charges) {
        let counter: Counter = decode(cell).ok()?;
        let now = Timestamp::from_unix_micros(counter.stamp().at);
        limits.push(just_charged(charge, &counter, now));
    }
    let now = Timestamp::from_unix_micros(limits.first()?.stamp()?.at);
    Some(Decision::of(now, limits))
}

/// The codes are those at the top of key.lua.
fn read_key_reply(kind: u8, mut body: &[u8]) -> Option<Reply> {
    let code = body.try_get_u8().ok()?;
    let [attempt, time] = take(&mut body)?;
    let attempt = attempt as u32;
    Some(match (kind, code) {
        (CLAIM, 0) => Reply::Claim(ClaimReply::Claimed { attempt }),
        (CLAIM, 1) => Reply::Claim(ClaimReply::InProgress {
            job: String::from_utf8_lossy(body).into_owned(),
        }),
        (CLAIM, 2) => Reply::Claim(ClaimReply::Replay(body.to_vec())),
        (CLAIM, 3) => Reply::Claim(ClaimReply::TooLarge),
        (CLAIM, 4) => Reply::Claim(ClaimReply::Mismatch),
        (CLAIM, 5) => Reply::Claim(ClaimReply::Unknown),
        (CLAIM, 6) => Reply::Claim(ClaimReply::Retired),
        (SETTLED, 0) => Reply::Settled(Settled::Applied),
        (SETTLED, 1) => Reply::Settled(Settled::Completed),
        (SETTLED, 2) => Reply::Settled(Settled::Lost),
        (STATE, 0) => Reply::State(KeyState::running(attempt, time)),
        (STATE, 1) => Reply::State(KeyState::unknown(attempt, time)),
        (STATE, 2) => Reply::State(KeyState::done(attempt, time, None)),
        (STATE, 3) => Reply::State(KeyState::done(attempt, time, Some(body.to_vec()))),
        (STATE, 4) => Reply::State(KeyState::Absent),
        _ => return None,
    })
}

fn take<const N: usize>(body: &mut &[u8]) -> Option<[u64; N]> {
    (body.len() >= N * 8).then(|| std::array::from_fn(|_| body.get_f64_le() as u64))
}
