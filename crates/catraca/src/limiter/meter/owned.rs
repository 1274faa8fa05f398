//! Charges that outlive the call which made them.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Charge, Limit};

/// A [`Charge`] that borrows nothing.
#[derive(Clone)]
pub(super) struct OwnedCharge {
    pub limit: Limit,
    pub subject: Arc<[String]>,
    pub cost: u64,
}

type Parts<'a> = SmallVec<[&'a str; 2]>;

/// Lends owned charges to the functions that take borrowed ones.
pub(super) struct Lent<'a>(SmallVec<[(&'a OwnedCharge, Parts<'a>); 2]>);

impl<'a> Lent<'a> {
    pub fn new(owned: impl IntoIterator<Item = &'a OwnedCharge>) -> Self {
        let with_parts =
            |it: &'a OwnedCharge| (it, it.subject.iter().map(String::as_str).collect());
        Self(owned.into_iter().map(with_parts).collect())
    }

    pub fn charges(&self) -> SmallVec<[Charge<'_>; 2]> {
        let pairs = self.0.iter();
        pairs
            .map(|(owned, parts)| owned.limit.of(&parts[..]).cost(owned.cost))
            .collect()
    }
}
