use std::time::Instant;

use crate::bound_op::{BoundOp, Work};
use crate::key::idempotency::{ClaimReply, KeyAction, Settled};
use crate::limit::check::{CounterCharge, Span};
use crate::limit::counter::Stamp;
use crate::name::{Digest, RuleName};
use crate::{Decision, KeyState, Namespace, Timestamp};

/// One atomic operation. It is opaque, so a store gains each new algorithm by updating this crate.
#[derive(Debug)]
pub struct Op<'a> {
    request: Request<'a>,
    deadline: Option<Instant>,
    scope: u64,
}

#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum Request<'a> {
    Counters(&'a [NamedCharge<'a>], &'a CounterAction),
    Key(&'a Digest, &'a KeyAction),
}

/// A counter's name, and what is asked of it.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct NamedCharge<'a> {
    pub rule: &'a RuleName,
    pub subject: &'a [&'a str],
    pub charge: CounterCharge,
}

#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum CounterAction {
    Check {
        valid: Span,
    },
    /// Reads the counters as they will be at `as_of`, if that is in the future.
    Peek {
        valid: Span,
        as_of: Timestamp,
    },
    /// One stamp for each counter.
    Refund(Vec<Stamp>),
    Reset,
}

impl<'a> Op<'a> {
    #[doc(hidden)]
    pub fn new(request: Request<'a>, deadline: Option<Instant>) -> Self {
        Self {
            request,
            deadline,
            scope: 0,
        }
    }

    /// Says whose idempotency key it is, for a store that shares its room out.
    #[doc(hidden)]
    pub fn in_scope(self, scope: u64) -> Self {
        Self { scope, ..self }
    }

    #[doc(hidden)]
    pub fn scope(&self) -> u64 {
        self.scope
    }

    #[doc(hidden)]
    pub fn request(&self) -> Request<'a> {
        self.request
    }

    /// When the caller stops waiting. A store need not enforce it.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Turns the operation's names into the keys of cells in `namespace`.
    pub fn bind(&self, namespace: &Namespace) -> BoundOp {
        match self.request {
            Request::Counters(named, action) => {
                let keys = named.iter().map(|named| {
                    let parts =
                        std::iter::once(&*named.rule.text).chain(named.subject.iter().copied());
                    namespace.cell("counter", parts.map(str::as_bytes))
                });
                let charges = named.iter().map(|named| named.charge).collect();
                BoundOp::new(keys.collect(), Work::Counters(charges, action.clone()))
            }
            Request::Key(name, action) => {
                let kinds = &["record", "lease"][..1 + usize::from(action.uses_lease())];
                let keys = kinds.iter().map(|kind| namespace.cell(kind, [&name[..]]));
                BoundOp::new(keys.collect(), Work::Key(action.clone()))
            }
        }
    }
}

/// What an operation answered. A store returns it as [`BoundOp::apply`] made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome(#[doc(hidden)] pub Reply);

#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Reply {
    Decided(Decision),
    /// The store's clock is outside the operation's [`Span`]. Nothing was done.
    Outside(Timestamp),
    Adjusted,
    Claim(ClaimReply),
    Settled(Settled),
    /// The key as it was before the operation.
    State(KeyState),
}
