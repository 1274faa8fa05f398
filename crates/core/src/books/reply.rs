//! What the books answer.

use std::sync::Arc;

use super::Micros;
use super::job::Job;
use super::posting::{Part, Posting};
use super::registry::{Registry, ThresholdHistory};
use crate::{StoreError, Timestamp};

pub(super) type Replied = Result<BooksReply, StoreError>;

/// What the books answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BooksReply {
    /// It is done.
    Applied,
    /// It was done before, or there is nothing to do.
    Unchanged,
    /// The id was used for another amount, account or verb.
    IdReused,
    /// The balance would be beyond `MAX_MICROS`.
    OutOfRange,
    /// The account has too many credits that expire.
    TooManyExpiring,
    /// The account has never had the credit that a debit names.
    UnknownCredit,
    /// This much of each charge has come back.
    Refunded(Vec<Micros>),
    /// To a reading.
    Funds {
        /// Without what has expired.
        balance: Micros,
        /// By open holds.
        held: Micros,
        /// With the allowance that the next call will bring. `None` is without limit.
        available: Option<Micros>,
        /// What makes up the balance, in the order of spending.
        credits: Vec<Part>,
    },
    /// The amount is held, and the poorest account has this much available beyond it.
    Held(Option<Micros>),
    /// Nothing is held, since the payer at this place has too little.
    Short {
        /// Among the call's payers.
        place: usize,
        /// What had to fit.
        needed: Micros,
        /// What that payer has available.
        available: Micros,
        /// It would fit on every account without the other calls' holds.
        is_for_now: bool,
    },
    /// Whether the amount would fit once the calls that are running have ended.
    FitsSoon(bool),
    /// Another attempt has paid for the call's idempotency key, so nothing is held or charged.
    KeyPaid,
    /// The call is charged.
    Charged {
        /// On each account.
        amount: Micros,
        /// On the poorest account. `None` is without limit.
        available: Option<Micros>,
    },
    /// To the reading of a job. Any other operation on a job that is unknown answers `None`.
    Job(Option<Box<Job>>),
    /// The job is settled.
    Settled {
        /// `false` if it was before, or if another job has paid for its idempotency key.
        applied: bool,
        /// What it was charged.
        amount: Micros,
    },
    /// The registry as it is now, or `None` if there is none yet.
    Registry(Option<Registry>),
    /// The thresholds that have been registered.
    Thresholds(ThresholdHistory),
    /// The store's clock is outside an allowance's period. Nothing was done.
    Outside(Timestamp),
}

/// An answer, with what the journal gains in the same transaction as the writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Posted {
    /// The answer.
    pub reply: BooksReply,
    /// In their order. The store writes them, and its caller tells the observers.
    pub postings: Vec<Arc<Posting>>,
}
