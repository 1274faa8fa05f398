//! The discounts of a policy, compiled, and the one that a caller gets.

use std::sync::Arc;

use catraca::books::Discount;

use crate::caller::Caller;
use crate::plan::attributes::matcher::Matcher;
use crate::plan::attributes::source::{Facts, Source};
use crate::plan::context::Context;
use crate::plan::prices::price::Pricing;
use crate::plan::routing::route::Routes;
use crate::policy::discount_rule::DiscountSpec;
use crate::policy::error::{Fault, Within};

#[derive(Debug)]
pub(crate) struct CallerDiscount {
    pub name: Arc<str>,
    pub when: Option<Matcher>,
    percent: Discount,
    /// `None` stands for all prices.
    prices: Option<Vec<String>>,
}

impl CallerDiscount {
    pub fn new(name: Arc<str>, spec: &DiscountSpec, context: &Context<'_>) -> Result<Self, Fault> {
        let routes = Routes::new(None, &[], context.route_case)?;
        let when = Matcher::if_any(spec.when.as_ref(), &routes, context).within("when")?;
        let is_of_caller = |when: &Matcher| {
            when.networks.is_none() && when.sources().all(|it| matches!(it, Source::Caller(_)))
        };
        if !when.iter().all(is_of_caller) {
            let cause =
                "a request could choose its own discount: use only attributes of the caller";
            return Err(cause).within("when");
        }
        Ok(Self {
            name,
            when,
            percent: spec.percent,
            prices: spec.prices.clone(),
        })
    }

    /// Fails if the discount names a price that the policy lacks, or if its list of prices is empty.
    pub fn check_prices(&self, prices: &[Pricing]) -> Result<(), Fault> {
        if self.prices.as_ref().is_some_and(Vec::is_empty) {
            return Err("the list is empty: leave it out to mean all prices").within("prices");
        }
        for (index, name) in self.prices.iter().flatten().enumerate() {
            if !prices.iter().any(|it| *it.name == **name) {
                let cause = format!("the policy has no price called {name:?}");
                return Err(cause).within(index).within("prices");
            }
        }
        Ok(())
    }

    fn covers<'a>(&self, price: &Pricing, facts: &impl Facts<'a>) -> bool {
        let is_named = |names: &Vec<String>| names.iter().any(|it| **it == *price.name);
        self.prices.as_ref().is_none_or(is_named)
            && Matcher::holds(self.when.as_ref(), facts, &price.routes).unwrap_or(false)
    }
}

/// The caller's own discount, or else the first of `discounts` that matches.
pub(crate) fn discount_on<'a>(
    price: &Pricing,
    discounts: &[CallerDiscount],
    facts: &impl Facts<'a>,
) -> Discount {
    let of_policy = || Some(discounts.iter().find(|it| it.covers(price, facts))?.percent);
    let own = facts.caller().and_then(Caller::own_discount);
    own.or_else(of_policy).unwrap_or_default()
}
