//! A row of the journal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::holder::Attributes;

/// What an entry of the journal tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EntryKind {
    /// Credit was added, such as a payment.
    Credit,
    /// A correction took credit away.
    Debit,
    /// The first call of a period brought its allowance.
    Allowance,
    /// A call was paid for.
    Charge,
    /// Credit or an allowance ran out unspent.
    Expired,
    /// A call's process stopped renewing its hold, so the call may be unpaid.
    Lapsed,
}

impl EntryKind {
    /// Its name in small letters, as the journal has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Credit => "credit",
            Self::Debit => "debit",
            Self::Allowance => "allowance",
            Self::Charge => "charge",
            Self::Expired => "expired",
            Self::Lapsed => "lapsed",
        }
    }
}

/// Its fields are named as the journal's columns are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual describes each column")]
pub struct Posting {
    /// The store gives it, from 1.
    pub position: u64,
    pub namespace: String,
    pub owner: String,
    /// In microseconds since the Unix epoch.
    pub at: u64,
    pub balance: String,
    pub subject: Attributes,
    pub id: String,
    pub kind: EntryKind,
    pub micros: i64,
    pub held_micros: Option<i64>,
    pub reason: Option<String>,
    pub price: Option<String>,
    pub usage: Option<BTreeMap<String, u64>>,
    pub estimated: Option<bool>,
    pub label: Option<Attributes>,
}
