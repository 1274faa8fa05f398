//! The idempotency state machine. Times are in microseconds.
//!
//! ```text
//! absent ──claim──▶ running ──complete──▶ done ──retention──▶ absent
//!                   │  ▲  └───release───▶ absent
//!   abandon, lapse  ▼  │ claim, unless held
//!                   unknown ──resolve───▶ done
//! ```
//!
//! An owner's commands check its token, never the lease's expiry, and each is safe to repeat.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::key::record::{KeyState, Lease, Phase, Record, Retired};
use crate::name::Digest;
use crate::reply::Reply;

/// Made at random by whoever claims. The default, all zeros, is nobody's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct OwnerToken(pub [u8; 16]);

/// A `result` of `None` is one too large to keep.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum KeyAction {
    /// `keep` is how long the record outlives an unknown outcome. With `hold`, such a record is never taken over.
    Claim {
        owner: OwnerToken,
        fingerprint: Digest,
        lease: u64,
        keep: u64,
        hold: bool,
        job: String,
    },
    Renew {
        owner: OwnerToken,
        lease: u64,
    },
    Complete {
        owner: OwnerToken,
        result: Option<Arc<[u8]>>,
        retention: u64,
    },
    /// The outcome is unknown.
    Abandon {
        owner: OwnerToken,
    },
    /// Frees the key. With `undo` it takes back this attempt alone, so an earlier one's outcome stays unknown.
    Release {
        owner: OwnerToken,
        lease: u64,
        undo: bool,
    },
    Inspect,
    /// Finishes a key whose outcome is unknown.
    Resolve {
        result: Option<Arc<[u8]>>,
        retention: u64,
    },
    /// Removes a key that no live owner holds.
    Forget,
}

impl KeyAction {
    pub fn uses_lease(&self) -> bool {
        !matches!(self, Self::Complete { .. } | Self::Abandon { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum ClaimReply {
    Claimed {
        attempt: u32,
    },
    InProgress {
        job: String,
    },
    Replay(Vec<u8>),
    TooLarge,
    Mismatch,
    Unknown,
    /// The token has had its turn.
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Settled {
    Applied,
    /// The token's own completion came first, and stands.
    Completed,
    Lost,
}

/// A key's live cells, and which of them need saving.
#[derive(Debug)]
pub(crate) struct Cells {
    pub record: Option<Record>,
    pub lease: Lease,
    pub record_changed: bool,
    pub lease_changed: bool,
    now: u64,
}

impl Cells {
    pub fn new(record: Option<Record>, lease: Option<Lease>, now: u64) -> Self {
        let mut lease = lease
            .filter(|lease| lease.expires() > now)
            .unwrap_or_default();
        lease.retired.retain(|retired| retired.until > now);
        let record = record.filter(|record| record.expires > now);
        Self {
            record,
            lease,
            record_changed: false,
            lease_changed: false,
            now,
        }
    }

    pub fn apply(&mut self, action: &KeyAction) -> Reply {
        match *action {
            KeyAction::Claim {
                owner,
                fingerprint,
                lease,
                keep,
                hold,
                ref job,
            } => {
                let phase = Phase::Running { job: job.clone() };
                let record = Record {
                    expires: self.now + keep,
                    fingerprint,
                    owner,
                    attempt: 1,
                    phase,
                };
                Reply::Claim(self.claim(record, lease, hold))
            }
            KeyAction::Renew { owner, lease } => Reply::Settled(self.renew(owner, lease)),
            KeyAction::Complete {
                owner,
                ref result,
                retention,
            } => Reply::Settled(self.complete(owner, result.as_deref(), retention)),
            KeyAction::Abandon { owner } => Reply::Settled(self.abandon(owner)),
            KeyAction::Release { owner, lease, undo } => {
                Reply::Settled(self.release(owner, lease, undo))
            }
            KeyAction::Inspect => Reply::State(self.state()),
            KeyAction::Resolve {
                ref result,
                retention,
            } => Reply::State(self.resolve(result.as_deref(), retention)),
            KeyAction::Forget => Reply::State(self.forget()),
        }
    }

    fn claim(&mut self, mut new: Record, lease: u64, hold: bool) -> ClaimReply {
        if self.lease.find_retired(new.owner).is_some() {
            return ClaimReply::Retired;
        }
        if let Some(old) = &mut self.record {
            let leased = self.lease.owner == old.owner && self.lease.until > self.now;
            match &mut old.phase {
                _ if old.fingerprint != new.fingerprint => return ClaimReply::Mismatch,
                Phase::Done { result, .. } => return ClaimReply::Replay(std::mem::take(result)),
                Phase::TooLarge => return ClaimReply::TooLarge,
                Phase::Running { .. } if old.owner == new.owner => {
                    return ClaimReply::Claimed {
                        attempt: old.attempt,
                    };
                }
                Phase::Running { job } if leased => {
                    return ClaimReply::InProgress {
                        job: std::mem::take(job),
                    };
                }
                _ if old.owner == new.owner => return ClaimReply::Retired,
                _ if hold => return ClaimReply::Unknown,
                Phase::Running { .. } | Phase::Unknown => {}
            }
            new.attempt = old.attempt.saturating_add(1);
            self.lease.retire(Retired {
                token: old.owner,
                until: self.now + lease,
                released: false,
            });
        }
        let attempt = new.attempt;
        self.set_lease(new.owner, self.now + lease);
        self.set_record(Some(new));
        ClaimReply::Claimed { attempt }
    }

    /// The unfinished record that `owner` holds, or why there is none.
    fn owned(&self, owner: OwnerToken) -> Result<Record, Settled> {
        match &self.record {
            Some(record) if record.owner == owner && record.phase.is_finished() => {
                Err(Settled::Completed)
            }
            Some(record) if record.owner == owner => Ok(record.clone()),
            _ => Err(Settled::Lost),
        }
    }

    fn renew(&mut self, owner: OwnerToken, lease: u64) -> Settled {
        match self.owned(owner) {
            Ok(Record {
                phase: Phase::Running { .. },
                ..
            }) => {
                let granted = if self.lease.owner == owner {
                    self.lease.until
                } else {
                    0
                };
                self.set_lease(owner, granted.max(self.now + lease));
                Settled::Applied
            }
            Ok(_) => Settled::Lost,
            Err(settled) => settled,
        }
    }

    fn complete(&mut self, owner: OwnerToken, result: Option<&[u8]>, retention: u64) -> Settled {
        match self.owned(owner) {
            Ok(record) => {
                self.set_record(Some(Record {
                    expires: self.now + retention,
                    phase: Phase::finished(result),
                    ..record
                }));
                Settled::Applied
            }
            Err(Settled::Completed) => Settled::Applied,
            Err(settled) => settled,
        }
    }

    fn abandon(&mut self, owner: OwnerToken) -> Settled {
        match self.owned(owner) {
            Ok(record) => {
                self.set_record(Some(Record {
                    phase: Phase::Unknown,
                    ..record
                }));
                Settled::Applied
            }
            Err(settled) => settled,
        }
    }

    fn release(&mut self, owner: OwnerToken, lease: u64, undo: bool) -> Settled {
        if let Some(retired) = self.lease.find_retired(owner) {
            return if retired.released {
                Settled::Applied
            } else {
                Settled::Lost
            };
        }
        let settled = match self.owned(owner) {
            Ok(record) => {
                let attempt = record.attempt.saturating_sub(1);
                let earlier = Record {
                    owner: OwnerToken::default(),
                    attempt,
                    phase: Phase::Unknown,
                    ..record
                };
                self.set_record((undo && attempt > 0).then_some(earlier));
                Settled::Applied
            }
            Err(Settled::Completed) => return Settled::Completed,
            // The token is retired all the same: its claim may still be on the way.
            Err(settled) => settled,
        };
        self.lease.retire(Retired {
            token: owner,
            until: self.now + lease,
            released: settled == Settled::Applied,
        });
        self.lease_changed = true;
        settled
    }

    fn state(&self) -> KeyState {
        let Some(Record {
            expires,
            owner,
            attempt,
            phase,
            ..
        }) = &self.record
        else {
            return KeyState::Absent;
        };
        match phase {
            Phase::Running { .. } if self.lease.owner == *owner && self.lease.until > self.now => {
                KeyState::running(*attempt, self.lease.until - self.now)
            }
            Phase::Running { .. } | Phase::Unknown => KeyState::unknown(*attempt, *expires),
            Phase::TooLarge => KeyState::done(*attempt, *expires, None),
            Phase::Done { result, .. } => KeyState::done(*attempt, *expires, Some(result.clone())),
        }
    }

    fn resolve(&mut self, result: Option<&[u8]>, retention: u64) -> KeyState {
        let before = self.state();
        if let (KeyState::Unknown { .. }, Some(record)) = (&before, &self.record) {
            let (expires, phase) = (self.now + retention, Phase::finished(result));
            self.set_record(Some(Record {
                expires,
                owner: OwnerToken::default(),
                phase,
                ..*record
            }));
        }
        before
    }

    fn forget(&mut self) -> KeyState {
        let before = self.state();
        if !matches!(before, KeyState::Running { .. }) {
            self.set_record(None);
        }
        before
    }

    fn set_record(&mut self, record: Option<Record>) {
        (self.record, self.record_changed) = (record, true);
    }

    fn set_lease(&mut self, owner: OwnerToken, until: u64) {
        (self.lease.owner, self.lease.until, self.lease_changed) = (owner, until, true);
    }
}
