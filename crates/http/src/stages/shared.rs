//! What all requests through one gate share.

use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use catraca::__private::{Grants, Observers};
use catraca::{Idempotency, Limiter};

use crate::hooks::Hooks;
use crate::plan::rules::Rules;
use crate::request::body::Budget;
use crate::stages::waiting::Seats;

pub(crate) struct Shared {
    pub rules: ArcSwap<Rules>,
    pub limiter: Limiter,
    pub idempotency: Idempotency,
    pub grants: Grants,
    pub observers: Observers,
    pub budget: Budget,
    pub seats: Seats,
    pub hooks: Hooks,
    /// An envelope or an observer may ask about a request's head after the handler has taken it.
    pub keeps_heads: bool,
    /// The server is about to stop, so a connection should bring no more requests.
    pub is_winding_down: AtomicBool,
}
