//! Builds a `Call` from a price and its balances, for a request or for code that takes a hold by a price's name.

use catraca::books::{Call, Discount};

use crate::plan::attributes::source::Facts;
use crate::plan::prices::balance::Balance;
use crate::plan::prices::price::Pricing;
use crate::refusal::Refusal;

/// `None` if none of `balances` covers the caller.
pub(crate) fn quote<'r, 'a>(
    price: &Pricing,
    discount: Discount,
    balances: impl Iterator<Item = &'r Balance>,
    facts: &impl Facts<'a>,
) -> Result<Option<Call>, Refusal> {
    let mut accounts = Vec::new();
    for balance in balances {
        let by_rule = |refusal: Refusal| refusal.by_rule(&balance.name);
        if balance.covers(facts).map_err(by_rule)? {
            accounts.push(balance.account(facts).map_err(by_rule)?);
        }
    }
    price
        .call(accounts, discount, facts)
        .map_err(|it| it.by_rule(&price.name))
}
