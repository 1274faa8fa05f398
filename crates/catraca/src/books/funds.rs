use catraca_core::__private::books::{Part, Source};
use serde::Serialize;

use super::amount::Amount;
use crate::Timestamp;
use crate::error::Shortfall;

/// What an account has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Funds {
    /// Its credit, or below zero what it owes.
    pub balance: Amount,
    /// What its running calls hold.
    pub held: Amount,
    /// The balance and the overdraft, less what is held, with an allowance that the next call will
    /// bring. It is `None` under an unlimited overdraft.
    pub available: Option<Amount>,
}

/// An account's funds, with the credits that make up its balance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Summary {
    /// The totals. They serialize beside `credits`.
    #[serde(flatten)]
    pub funds: Funds,
    /// In the order in which charges spend them.
    pub credits: Vec<Credit>,
}

/// What is left of one allowance or of one credit that expires, or all credit that never expires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Credit {
    /// An allowance or a credit.
    pub kind: Source,
    /// `None` for the credit that never expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Above 0.
    pub amount: Amount,
    /// `None` if it never expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl Credit {
    pub(super) fn of(part: Part) -> Self {
        Self {
            kind: part.source,
            id: part.id,
            amount: Amount(part.amount.0),
            expires_at: part.expires_at,
        }
    }
}

impl Shortfall {
    /// What had to fit: the amount for each call, and the price of the call's own estimates.
    pub fn needed(&self) -> Amount {
        Amount(self.needed)
    }

    /// What that balance had available.
    pub fn available(&self) -> Amount {
        Amount(self.available)
    }
}
