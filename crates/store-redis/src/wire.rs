//! Operations and replies as the scripts pack them. Only the names of keys are stored, so the rest may change freely.

use bytes::{Buf, BufMut};
use catraca::{Decision, KeyState, LimitStatus, StoreError, StoreErrorKind, Timestamp, Verdict};
use catraca_core::__private::{
    ClaimReply, CounterAction, Demand, KeyAction, Level, OwnerToken, Rate, Reply, Settled, Span,
    Stamp, Work, corrupt, decode, just_charged,
};
use catraca_core::BoundOp;
use smallvec::SmallVec;

use crate::error::from_script;
use crate::script::Script;

const GCRA_CELL_BYTES: usize = 33;

/// `catraca:{GROUP}DIGEST` in hex. The braces choose the slot, and no user's text gets near them.
pub(crate) type KeyName = [u8; 46];

fn key_name(group: u16, digest: &[u8; 16]) -> KeyName {
    let mut name = *b"catraca:{0000}00000000000000000000000000000000";
    let _ = hex::encode_to_slice(group.to_be_bytes(), &mut name[9..13]);
    let _ = hex::encode_to_slice(digest, &mut name[14..]);
    name
}

/// One operation, or its part in one slot, ready for a script.
pub(crate) struct Call {
    pub script: Script,
    pub keys: SmallVec<[KeyName; 3]>,
    pub request: Vec<u8>,
    demands: SmallVec<[Demand; 3]>,
}

impl Call {
    pub fn whole(op: &BoundOp) -> Self {
        match op.work() {
            Work::Counters(demands, action) => {
                Self::counters(op, demands.iter().copied().enumerate(), action)
            }
            Work::Key(action) => Self::key(op, action),
        }
    }

    /// `action` on some of `op`'s counters, by their places in it. A refund has a stamp for each of those.
    pub fn counters(
        op: &BoundOp,
        demands: impl Iterator<Item = (usize, Demand)>,
        action: &CounterAction,
    ) -> Self {
        let (keys, demands): (SmallVec<_>, SmallVec<[Demand; 3]>) = demands
            .map(|(index, demand)| {
                (
                    key_name(op.groups()[index], op.keys()[index].as_bytes()),
                    demand,
                )
            })
            .unzip();
        let (code, valid, as_of, stamps) = match action {
            CounterAction::Check { valid } => (0, *valid, 0, &[][..]),
            CounterAction::Peek { valid, as_of } => (1, *valid, as_of.as_unix_micros(), &[][..]),
            CounterAction::Refund(stamps) => (2, Span::ALWAYS, 0, &stamps[..]),
            CounterAction::Reset => (3, Span::ALWAYS, 0, &[][..]),
        };
        let mut request = Vec::with_capacity(27 + 34 * demands.len());
        request.extend([keys.len() as u8, code, demands.len() as u8]);
        put(&mut request, [valid.from, valid.until, as_of]);
        for (index, demand) in demands.iter().enumerate() {
            let (kind, x, y) = match (stamps.get(index), demand.rate) {
                (Some(stamp), _) => (0, stamp.at, stamp.generation.into()),
                (_, Rate::Sliding { window, .. }) => (0, window, 0),
                (_, Rate::Gcra { interval, .. }) => (1, interval, 0),
                (_, Rate::Fixed { window, .. }) => (2, window, 0),
                (_, Rate::Calendar { start, end, .. }) => (3, start, end),
            };
            request.extend([kind, demand.shadow.into()]);
            put(&mut request, [demand.rate.limit(), x, y, demand.cost]);
        }
        Self {
            script: Script::Counters,
            keys,
            request,
            demands,
        }
    }

    /// All but a reset or refund.
    pub fn is_repeatable(&self) -> bool {
        self.script != Script::Counters || self.request[1] < 2
    }

    /// Makes a reset or refund safe to send twice.
    pub fn marked(mut self, group: u16) -> Self {
        self.keys
            .push(key_name(group, uuid::Uuid::new_v4().as_bytes()));
        self.request[0] += 1;
        self
    }

    fn key(op: &BoundOp, action: &KeyAction) -> Self {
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
        let (script, fingerprint) = match action {
            KeyAction::Claim { fingerprint, .. } => (Script::Claim, *fingerprint),
            _ => (Script::Settle, [0; 32]),
        };
        let mut request = [
            &[op.keys().len() as u8, code, flag.into()][..],
            &owner.0,
            &fingerprint,
        ]
        .concat();
        put(&mut request, [lease, keep]);
        request.extend(payload.unwrap_or_default());
        let keys = op
            .groups()
            .iter()
            .zip(op.keys())
            .map(|(group, key)| key_name(*group, key.as_bytes()))
            .collect();
        Self {
            script,
            keys,
            request,
            demands: SmallVec::new(),
        }
    }

    pub fn reply(&self, bytes: &[u8]) -> Result<Reply, StoreError> {
        let unsupported = |message| StoreError::new(StoreErrorKind::Unsupported, message);
        let reply = match bytes {
            [6] => return Err(corrupt()),
            [7] => {
                return Err(unsupported(
                    "a stored cell is from a newer release: upgrade Catraca",
                ));
            }
            [8, policy @ ..] => {
                let policy = String::from_utf8_lossy(policy);
                let message = format!(
                    "Redis may evict idempotency records, since its `maxmemory-policy` is {policy}: set it to noeviction, \
                     keep keys in another store, or accept the risk with `allow_eviction(true)`"
                );
                return Err(StoreError::new(StoreErrorKind::Misconfigured, message));
            }
            [9, message @ ..] => return Err(from_script(&String::from_utf8_lossy(message))),
            [kind, body @ ..] => self.parse(*kind, body),
            [] => None,
        };
        reply.ok_or_else(|| unsupported("Redis gave a reply that is not the script's"))
    }

    fn parse(&self, kind: u8, mut body: &[u8]) -> Option<Reply> {
        let body = &mut body;
        match kind {
            0 => {
                let [now] = take(body)?;
                let limits = self.demands.iter().map(|demand| {
                    let verdict = *[Verdict::Allowed, Verdict::Denied, Verdict::NeverFits]
                        .get(usize::from(body.try_get_u8().ok()?))?;
                    let (charged, [remaining, retry, next_unit, full, at, generation]) =
                        (body.try_get_u8().ok()?, take(body)?);
                    let stamp = (charged == 1).then_some(Stamp {
                        at,
                        generation: generation as u32,
                    });
                    Some(LimitStatus::new(
                        demand,
                        verdict,
                        Level {
                            remaining,
                            retry,
                            next_unit,
                            full,
                        },
                        stamp,
                    ))
                });
                let limits = limits.collect::<Option<SmallVec<[_; 4]>>>()?;
                return Some(Reply::Decided(Decision::of(
                    Timestamp::from_unix_micros(now),
                    limits,
                )));
            }
            1 => return take(body).map(|[now]| Reply::Outside(Timestamp::from_unix_micros(now))),
            2 => return Some(Reply::Adjusted),
            10 if body.len() == GCRA_CELL_BYTES * self.demands.len() => {
                let cells = body.chunks(GCRA_CELL_BYTES).zip(&self.demands);
                let limits =
                    cells.map(|(cell, demand)| Some(just_charged(demand, decode(cell).ok()?)));
                let limits = limits.collect::<Option<SmallVec<[_; 4]>>>()?;
                let now = Timestamp::from_unix_micros(limits.first()?.stamp()?.at);
                return Some(Reply::Decided(Decision::of(now, limits)));
            }
            _ => {}
        }
        let (code, [attempt, time]) = (body.try_get_u8().ok()?, take(body)?);
        let attempt = attempt as u32;
        Some(match (kind, code) {
            (3, 0) => Reply::Claim(ClaimReply::Claimed { attempt }),
            (3, 1) => Reply::Claim(ClaimReply::InProgress {
                job: String::from_utf8_lossy(body).into_owned(),
            }),
            (3, 2) => Reply::Claim(ClaimReply::Replay(body.to_vec())),
            (3, 3) => Reply::Claim(ClaimReply::TooLarge),
            (3, 4) => Reply::Claim(ClaimReply::Mismatch),
            (3, 5) => Reply::Claim(ClaimReply::Unknown),
            (3, 6) => Reply::Claim(ClaimReply::Retired),
            (4, _) => Reply::Settled(
                *[Settled::Applied, Settled::Completed, Settled::Lost].get(usize::from(code))?,
            ),
            (5, 0) => Reply::State(KeyState::running(attempt, time)),
            (5, 1) => Reply::State(KeyState::unknown(attempt, time)),
            (5, 2 | 3) => Reply::State(KeyState::done(
                attempt,
                time,
                (code == 3).then(|| body.to_vec()),
            )),
            (5, 4) => Reply::State(KeyState::Absent),
            _ => return None,
        })
    }
}

/// Numbers go as doubles, which is what Lua has. Only a cost can be too large to be exact, and it then never fits.
fn put<const N: usize>(request: &mut Vec<u8>, numbers: [u64; N]) {
    numbers
        .into_iter()
        .for_each(|number| request.put_f64_le(number as f64));
}

fn take<const N: usize>(body: &mut &[u8]) -> Option<[u64; N]> {
    (body.len() >= N * 8).then(|| std::array::from_fn(|_| body.get_f64_le() as u64))
}
