//! The seam between this crate and `catraca-http`, which the memory store also uses for its shares. It is not part of the
//! API, and changes in any release.
//!
//! A gate does what any user of [`Limiter`](crate::Limiter) and [`Idempotency`](crate::Idempotency) does, with four
//! things more. Its events name the caller ([`Attributes`], given to `check_for` and `claim_for`). Each of its rules has its
//! own [`Terms`]. It lends a claim to a handler, who leaves a [`Mark`] on it. And it fills one meter stage by stage, and
//! reads what was [`Settled`] for its headers. Beside them it follows the store's [`Grants`].

pub use crate::breaker::woke_late;
pub use crate::error::overloaded;
pub use crate::gauges::{Counted, Gauge};
pub use crate::grants::{Grants, MAX_GRANTS, Standing};
pub use crate::idempotency::{Mark, Terms};
pub use crate::limiter::WeakMeter;
pub use crate::limiter::{MAX_LIMITS, MAX_SUBJECT_BYTES, Settled};
pub use crate::observer::{Attributes, Observers};
pub use crate::seal::{Label, Seals};
pub use crate::shares::{Holder, Share, Shares};
