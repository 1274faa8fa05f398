//! The ways in which a valid policy may charge less than it seems to.

use crate::plan::balance::Balance;
use crate::plan::matcher::Matcher;
use crate::plan::price::Pricing;
use crate::plan::route::Route;
use crate::plan::rules::Rules;
use crate::policy::error::Fault;

pub(crate) fn giveaways(rules: &Rules) -> Vec<Fault> {
    let mut doubts = Vec::new();
    for (place, price) in rules.prices.iter().enumerate() {
        if let Some(earlier) = rules.prices[..place].iter().find(|it| hides(it, price)) {
            let doubt = Fault::from(format!(
                "it never applies, since {:?} comes first and covers its routes",
                earlier.name
            ));
            doubts.push(doubt.within(&price.name).within("price"));
        }
        for (index, route) in price.routes.named().iter().enumerate() {
            if let Some(why) = why_unpaid(route, rules) {
                let doubt = Fault::from(why).within(index).within("routes");
                doubts.push(doubt.within(&price.name).within("price"));
            }
        }
    }
    for balance in rules.balances.iter().filter(|it| it.has_overdraft()) {
        if let Some(source) = balance.by.iter().find(|it| it.is_of_request()) {
            let doubt = Fault::from(format!(
                "a request can choose `{source}`, and each new value has a whole overdraft"
            ));
            doubts.push(doubt.within("by").within(&balance.name).within("balance"));
        }
    }
    doubts
}

fn hides(earlier: &Pricing, price: &Pricing) -> bool {
    let routes = price.routes.named();
    let has_all = !routes.is_empty() && routes.iter().all(|it| earlier.routes.includes(it));
    earlier.when.is_none()
        && !earlier.routes.has_exceptions()
        && (has_all || earlier.routes.is_any())
}

fn why_unpaid(route: &Route, rules: &Rules) -> Option<&'static str> {
    if rules.exempt_routes.iter().any(|it| it.includes(route)) {
        return Some("a request here is free, since `exempt` covers this route");
    }
    if !is_always_paid(route, rules) {
        return Some(
            "a request here may be free: no balance covers this route, or only under a `when` that the request can choose",
        );
    }
    None
}

/// A condition on the caller is the policy's own choice.
fn is_always_paid(route: &Route, rules: &Rules) -> bool {
    let has_route = |it: &&Balance| it.routes.includes(route);
    let is_firm = |it: &Balance| {
        !it.when
            .iter()
            .flat_map(Matcher::sources)
            .any(|source| source.is_of_request())
    };
    rules.balances.iter().filter(has_route).any(is_firm)
}
