//! What an operation answers.

use std::sync::Arc;

use crate::books::posting::Posting;
use crate::books::reply::Posted;
use crate::key::record::KeyState;
use crate::limit::decision::Decision;
use crate::note::Note;
use crate::timestamp::Timestamp;

/// What an operation answered. A store returns it as [`BoundOp::apply`](crate::BoundOp::apply) made
/// it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome(#[doc(hidden)] pub Reply);

/// The inside of an [`Outcome`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// To a check, a peek or a settlement.
    Decided(Decision),
    /// The store's clock is outside the span in which the operation's rates hold. Nothing was done.
    Outside(Timestamp),
    /// To a refund or a reset.
    Adjusted,
    /// To a claim.
    Claim(ClaimReply),
    /// To the commands of a key's owner.
    Owner(OwnerReply),
    /// To an operator: the key as it was before the operation.
    State(KeyState),
    /// The same, of a key whose result is sealed.
    SealedState(KeyState),
    /// To reading notes, with the store's time.
    Notes(Timestamp, Vec<Option<Note>>),
    /// To swapping them: whether all were as expected.
    Swapped(bool),
    /// To an operation on the books.
    Books(Box<Posted>),
    /// To several steps: the reply to each, or `None` if one did not go through and nothing was done.
    Steps(Option<Vec<Reply>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the state machine says when each is given")]
pub enum ClaimReply {
    Claimed {
        attempt: u32,
    },
    InProgress {
        job: String,
    },
    Replay(Vec<u8>),
    SealedReplay(Vec<u8>),
    TooLarge,
    Mismatch,
    Unknown,
    /// The token has had its turn.
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the state machine says when each is given")]
pub enum OwnerReply {
    Applied,
    /// The token's own completion came first, and stands.
    Completed,
    Lost,
}

#[doc(hidden)]
impl Outcome {
    /// What the journal gains with the operation's writes.
    pub fn postings(&self) -> impl Iterator<Item = &Arc<Posting>> {
        let replies = match &self.0 {
            Reply::Steps(Some(replies)) => &replies[..],
            reply => std::slice::from_ref(reply),
        };
        replies.iter().flat_map(|reply| match reply {
            Reply::Books(posted) => &posted.postings[..],
            _ => &[],
        })
    }
}

impl Reply {
    /// `None` unless limits were decided.
    #[inline(always)]
    pub fn into_decision(self) -> Option<Decision> {
        match self {
            Self::Decided(decision) => Some(decision),
            _ => None,
        }
    }
}
