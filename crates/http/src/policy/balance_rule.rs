use std::collections::BTreeMap;
use std::time::Duration;

use catraca::books::{Allowance, Amount, Overdraft};
use serde::Deserialize;

use crate::policy::condition::{Condition, ConditionSpec};
use crate::policy::values::{Length, Money, TextOrDate, texts};

/// Who pays for priced requests. Each method sets the field of the same name in a policy file's
/// `[balance.NAME]`.
///
/// ```
/// use catraca_http::books::Overdraft;
/// use catraca_http::pricing::BalanceRule;
///
/// let credit = BalanceRule::new(["account"])
///     .label(["body.model"])
///     .allowance("5/month".parse()?)
///     .plan_overdraft("enterprise", Overdraft::UNLIMITED);
/// # Ok::<(), catraca_http::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BalanceRule(pub(crate) BalanceSpec);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table with a name, as in [balance.NAME]"
)]
pub(crate) struct BalanceSpec {
    pub by: Option<Vec<String>>,
    pub routes: Option<Vec<String>>,
    pub except: Vec<String>,
    pub when: Option<ConditionSpec>,
    pub optional: bool,
    pub label: Vec<String>,
    pub allowance: Option<Money<Allowance>>,
    pub overdraft: Option<Money<Overdraft>>,
    pub time_zone: Option<String>,
    pub anchor: Option<TextOrDate>,
    pub plans: BTreeMap<String, PlanSpec>,
    pub lease: Option<Length>,
    pub warn_below: Vec<Money<Amount>>,
}

/// One plan's settings. Each field that is set overrides the balance's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table, such as { allowance = \"100/month\" }"
)]
pub(crate) struct PlanSpec {
    pub allowance: Option<Money<Allowance>>,
    pub overdraft: Option<Money<Overdraft>>,
}

impl BalanceRule {
    /// Creates a balance with one account for each distinct set of values of the attributes `by`.
    pub fn new<'a>(by: impl IntoIterator<Item = &'a str>) -> Self {
        Self(BalanceSpec {
            by: Some(texts(by).collect()),
            ..BalanceSpec::default()
        })
    }

    /// Pays only on these routes.
    pub fn routes(mut self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.routes.get_or_insert_default().extend(texts(routes));
        self
    }

    /// Does not pay on these routes.
    pub fn except(mut self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.except.extend(texts(routes));
        self
    }

    /// Pays only for the requests that meet `condition`.
    pub fn when(mut self, condition: Condition) -> Self {
        self.0.when = Some(condition.0);
        self
    }

    /// If `true`, the balance covers only callers who have an allowance in it. Use this for a
    /// spending cap that only some callers have.
    pub fn optional(mut self, optional: bool) -> Self {
        self.0.optional = optional;
        self
    }

    /// Adds attributes that the journal keeps with each charge.
    pub fn label(mut self, attributes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.label.extend(texts(attributes));
        self
    }

    /// The credit that each account gets every period.
    pub fn allowance(mut self, allowance: Allowance) -> Self {
        self.0.allowance = Some(Money(allowance));
        self
    }

    /// Lets the balance's accounts go below zero, which makes them post-paid.
    pub fn overdraft(mut self, overdraft: Overdraft) -> Self {
        self.0.overdraft = Some(Money(overdraft));
        self
    }

    /// The IANA time zone in which allowance periods begin.
    pub fn time_zone(mut self, name: &str) -> Self {
        self.0.time_zone = Some(name.into());
        self
    }

    /// Starts each period at the timestamp in this attribute of the caller. Pass a literal
    /// timestamp or date instead to use one anchor for every caller.
    pub fn anchor(mut self, attribute: &str) -> Self {
        self.0.anchor = Some(TextOrDate(attribute.into()));
        self
    }

    /// The allowance of the callers on `plan`.
    pub fn plan_allowance(mut self, plan: &str, allowance: Allowance) -> Self {
        self.0.plans.entry(plan.into()).or_default().allowance = Some(Money(allowance));
        self
    }

    /// The overdraft of the callers on `plan`.
    pub fn plan_overdraft(mut self, plan: &str, overdraft: Overdraft) -> Self {
        self.0.plans.entry(plan.into()).or_default().overdraft = Some(Money(overdraft));
        self
    }

    /// Adds low-balance thresholds. Observers and webhooks are notified when an account falls below
    /// one.
    pub fn warn_below(mut self, thresholds: impl IntoIterator<Item = Amount>) -> Self {
        self.0.warn_below.extend(thresholds.into_iter().map(Money));
        self
    }

    /// How long a hold survives after its process dies. The default is 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.lease = Some(Length(lease));
        self
    }
}
