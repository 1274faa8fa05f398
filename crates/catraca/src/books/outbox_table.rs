//! The interface that a SQL store implements to queue events until they are sent as webhooks.

use std::ops::Range;
use std::time::Duration;

use catraca_core::async_trait;
use serde::{Deserialize, Serialize};

use crate::{StoreError, Timestamp};

/// An event that has waited this long is dropped.
pub const OUTBOX_RETENTION: Duration = Duration::from_secs(3 * 86_400);

/// The outbox of one namespace, and its cursor in the journal. Times are read from the store's clock.
#[async_trait]
pub trait OutboxTable: Send + Sync {
    /// Creates the tables. If the namespace has no cursor yet, its cursor is set to its last entry before `since`.
    async fn subscribe(&self, since: Timestamp) -> Result<(), StoreError>;

    /// The position up to which the journal has been turned into events. `None` if some process has moved
    /// the cursor within `pause`.
    async fn cursor(&self, pause: Duration) -> Result<Option<i64>, StoreError>;

    /// Adds the events whose ids are new, unless nobody has subscribed. If `read` is given, the same transaction
    /// moves the cursor from `read.start` to `read.end`, and nothing is added if the cursor is not at `read.start`.
    async fn add(&self, events: &[OutboxRow], read: Option<Range<i64>>) -> Result<(), StoreError>;

    /// Takes up to `limit` events that are due, and counts an attempt at each. They are due again after `lease`.
    async fn claim(&self, limit: usize, lease: Duration) -> Result<Vec<OutboxRow>, StoreError>;

    /// Deletes each of these events, or makes it due again after a wait.
    async fn finish(&self, attempts: &[FinishedAttempt]) -> Result<(), StoreError>;

    /// Summarises the events that are waiting to be delivered.
    async fn backlog(&self) -> Result<Backlog, StoreError>;
}

/// A row of `catraca_outbox`. Its fields are named as the columns are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutboxRow {
    /// The `webhook-id` of every attempt.
    pub id: String,
    /// When the event happened.
    pub created_at: Timestamp,
    /// How many times the event has been claimed for sending.
    pub attempts: u32,
    /// The webhook's body.
    pub body: String,
}

/// How one attempt to send an event has ended.
#[derive(Clone, Debug, Serialize)]
pub struct FinishedAttempt {
    /// The event's id.
    pub id: String,
    /// `None` if the event was delivered or given up.
    pub retry_after_micros: Option<u64>,
}

/// The events that have not been delivered.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Backlog {
    /// How many there are.
    pub events: u64,
    /// When the oldest of them happened.
    pub oldest: Option<Timestamp>,
}
