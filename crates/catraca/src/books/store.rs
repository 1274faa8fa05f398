//! What a store adds in order to keep books: storage, and nothing else.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use catraca_core::__private::books::{Attributes, EntryKind, Holder, Posting};
use catraca_core::{BoundOp, CellKey, Namespace, Outcome, async_trait};
use serde::Deserialize;

use super::api_key_table::ApiKeyTable;
use super::outbox_table::OutboxTable;
use crate::{Clock, StoreError, Timestamp};

/// The books of one store. It makes their tables when they are first needed.
#[async_trait]
pub trait BooksStore: Send + Sync + 'static {
    /// That of its accounts and of its journal.
    fn namespace(&self) -> &Namespace;

    /// That of the store that it was made from, if an operation of several steps can change the cells of both
    /// in one transaction.
    fn identity(&self) -> Option<usize> {
        None
    }

    /// What metrics call its kind, such as `sqlite`.
    fn kind_for_metrics(&self) -> &'static str;

    /// The clock that was injected into its store, if any.
    fn injected_clock(&self) -> Option<Arc<dyn Clock>>;

    /// The API keys beside the books. `None` unless the store is durable.
    fn api_keys(&self) -> Option<&dyn ApiKeyTable> {
        None
    }

    /// The outbox beside the books. `None` unless the store is durable.
    fn outbox(&self) -> Option<&dyn OutboxTable> {
        None
    }

    /// As a store does. The outcome's postings go into the journal in the same transaction, which
    /// is durable.
    async fn execute(&self, op: BoundOp, deadline: Instant) -> Result<Outcome, StoreError>;

    /// The cells of any namespace whose expiry has come, the earliest first.
    async fn due(&self, limit: usize) -> Result<Vec<(CellKey, Vec<u8>)>, StoreError>;

    /// In the order of their positions. Unless the page names an id, no entry may later appear before
    /// the last of them.
    async fn postings(&self, page: &Page) -> Result<Vec<Posting>, StoreError>;

    /// The entry that has `later` entries after it, among all or among those of `owner`. A store may count
    /// other namespaces' entries too.
    async fn nth_latest(
        &self,
        owner: Option<&str>,
        later: usize,
    ) -> Result<Option<JournalMark>, StoreError>;

    /// The largest first.
    async fn charges(&self, wanted: &Charges) -> Result<Vec<Sum>, StoreError>;

    /// Up to `limit` cells that begin with `prefix`, in the order of their keys, after the key `after`.
    async fn cells(
        &self,
        prefix: &[u8],
        after: CellKey,
        limit: usize,
    ) -> Result<Vec<(CellKey, Vec<u8>)>, StoreError>;

    /// One for each of `accounts` that has a cell. Its cell and its sums are of one moment.
    async fn activities(
        &self,
        accounts: &[Holder],
        period: &Range<Timestamp>,
    ) -> Result<Vec<Activity>, StoreError>;
}

/// A part of the journal.
#[derive(Clone, Debug)]
pub struct Page {
    /// A position.
    pub after: i64,
    /// The most entries.
    pub limit: usize,
    /// Only the entries that were written in this time.
    pub period: Range<Timestamp>,
    /// Only the entries of this kind.
    pub kind: Option<EntryKind>,
    /// Only the entries that have this id.
    pub id: Option<String>,
    /// Only the entries that have this owner.
    pub owner: Option<String>,
    /// Only those whose subject has all of these.
    pub subject: Attributes,
}

impl Page {
    /// Whether an index finds its entries, so that it need not wait in line with long reports.
    pub fn is_lookup(&self) -> bool {
        let is_unfiltered =
            self.kind.is_none() && self.period == (Timestamp::default()..Timestamp::MAX);
        self.id.is_some() || is_unfiltered && (self.owner.is_some() || self.subject.is_empty())
    }
}

/// Where and when an entry was written.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct JournalMark {
    /// Its position.
    pub position: i64,
    /// Its time.
    pub at: Timestamp,
}

/// The charges and refunds to be summed.
#[derive(Clone, Debug)]
pub struct Charges {
    /// The balance's name.
    pub balance: String,
    /// When they were written.
    pub period: Range<Timestamp>,
    /// Where they are in the journal.
    pub positions: Range<i64>,
    /// Only the entries that have this owner.
    pub owner: Option<String>,
    /// Only those whose subject has all of these.
    pub subject: Attributes,
    /// What sets the sums apart. Each is an attribute of the label or else of the subject, or else
    /// `price` or `day`. Without any, the sums are by owner and subject.
    pub by: Vec<String>,
    /// From each moment on, a day is the date in UTC so many seconds later. The latest comes first, and
    /// the last is at the Unix epoch.
    pub utc_offsets: Vec<(Timestamp, i32)>,
    /// The most sums.
    pub limit: usize,
}

/// The sum of the charges and refunds of one group. A group whose entries are all 0 has none.
#[derive(Clone, Debug, Deserialize)]
pub struct Sum {
    /// One for each of [`Charges::by`]. Without any, the owner and the subject as JSON.
    pub values: Vec<Option<String>>,
    /// How many charges it has.
    pub calls: u64,
    /// The sum of the entries' amounts, in which a charge is below zero.
    pub micros: Total,
}

/// A sum as its millions and the rest, since SQLite's integers could overflow.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Total(pub i128, pub i128);

/// An account's cell, and the sums of its entries from the start of a period on. An expiry belongs to the
/// period that it ends, whenever it was written.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Activity {
    /// The account's cell.
    #[serde(skip)]
    pub cell: Vec<u8>,
    /// Two of these may be of the same group.
    pub sums: Vec<EntrySum>,
    /// For the charges within the period: a price, one of its units, and how much was used.
    pub usage: Vec<(String, String, Total)>,
}

/// Entries of one kind and one price.
#[derive(Clone, Debug, Deserialize)]
pub struct EntrySum {
    /// They come after the period.
    pub is_later: bool,
    /// Their kind.
    pub kind: EntryKind,
    /// That of charges and refunds.
    pub price: Option<String>,
    /// How many there are.
    pub entries: u64,
    /// The sum of their amounts.
    pub micros: Total,
    /// What they have added to the debt. `None` if one is from before the journal's migration.
    pub debt_micros: Option<Total>,
}

impl Total {
    /// As one number.
    pub fn get(self) -> i128 {
        self.0 * 1_000_000 + self.1
    }
}
