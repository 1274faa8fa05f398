use std::time::Duration;

use catraca_core::__private::{MAX_PERIOD, books, micros};

use super::amount::Amount;
use crate::Error;

const MAX_ID_BYTES: usize = 255;
const MAX_REASON_BYTES: usize = 1024;

/// A credit or a debit. Its id, such as the payment's, makes it apply once in a balance, for ever.
///
/// ```
/// use std::time::Duration;
/// use catraca::books::Transfer;
///
/// let top_up = Transfer::new("pay_1", "20".parse()?);
/// let trial = Transfer::new("trial-acme", "5".parse()?).expires_after(Duration::from_secs(30 * 86_400)).reason("trial");
/// # Ok::<(), catraca::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Transfer {
    id: String,
    amount: Amount,
    lasts: Option<Duration>,
    reason: Option<String>,
}

impl Transfer {
    /// `id` has 1 to 255 bytes, and `amount` is above 0.
    pub fn new(id: &str, amount: Amount) -> Self {
        Self {
            id: id.into(),
            amount,
            lasts: None,
            reason: None,
        }
    }

    /// What is left of a credit expires after this time, of up to ten years.
    pub fn expires_after(self, length: Duration) -> Self {
        let lasts = Some(length);
        Self { lasts, ..self }
    }

    /// Up to 1,024 bytes, for the journal.
    pub fn reason(self, reason: &str) -> Self {
        let reason = Some(reason.into());
        Self { reason, ..self }
    }

    pub(super) fn as_credit(&self) -> Result<books::Transfer, Error> {
        let reason = self.reason.as_deref().unwrap_or_default();
        let cause = if self.amount <= Amount::ZERO {
            "the amount of a credit or a debit is above 0"
        } else if self.id.trim().is_empty() || self.id.len() > MAX_ID_BYTES {
            "an id has 1 to 255 bytes, and is not blank"
        } else if reason.len() > MAX_REASON_BYTES {
            "a reason has at most 1,024 bytes"
        } else if self.id.contains('\0') || reason.contains('\0') {
            "an id or a reason cannot have the character U+0000"
        } else if self
            .lasts
            .is_some_and(|it| micros(it) == 0 || it > MAX_PERIOD)
        {
            "credit that expires lasts for more than no time, and for ten years at most"
        } else {
            return Ok(books::Transfer {
                id: self.id.clone(),
                amount: self.amount.checked("an amount")?,
                lasts: self.lasts.map(micros),
                reason: self.reason.clone(),
            });
        };
        Err(Error::invalid(cause))
    }

    pub(super) fn as_debit(&self) -> Result<books::Transfer, Error> {
        if self.lasts.is_some() {
            return Err(Error::invalid("only a credit can expire"));
        }
        let mut transfer = self.as_credit()?;
        transfer.amount = -transfer.amount;
        Ok(transfer)
    }
}
