use std::collections::BTreeMap;
use std::time::Duration;

use catraca::{OnStoreFailure, Quota, Timestamp};
use serde::Deserialize;

use crate::policy::condition::{Condition, ConditionSpec};
use crate::policy::values::{Length, Moment, OneOrMore, QuotaOrOff, TextOrDate, texts};

/// A rate limit: what it counts by, on which routes, and under which quota.
///
/// A request's quota is the first of: the [caller's own](crate::Caller::quota), the first matching
/// override, the caller's plan, and the default.
///
/// ```
/// use catraca_http::{LimitRule, OnStoreFailure, Quota};
///
/// let login = LimitRule::new(["ip", "body.email"], "5/15m".parse()?)
///     .routes(["POST /login"])
///     .refund_on(["2xx"])
///     .on_store_failure(OnStoreFailure::Closed);
/// # Ok::<(), catraca_http::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LimitRule(pub(crate) LimitSpec);

/// When a limit is decided. The limits of one stage are decided together.
///
/// ```
/// use catraca_http::{LimitRule, Quota, Stage};
///
/// // A replay spends nothing of it.
/// let reports = LimitRule::new(["account"], Quota::per_day(10)).stage(Stage::NewWork);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Before the caller is identified, so that failed authentication counts.
    Ip,
    /// Once the caller is known.
    Caller,
    /// After the idempotency key is claimed, so that replays are free.
    NewWork,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitSpec {
    pub by: Option<Vec<String>>,
    pub quota: Option<QuotaOrOff>,
    pub routes: Option<Vec<String>>,
    pub except: Vec<String>,
    pub when: Option<ConditionSpec>,
    pub unless: Option<ConditionSpec>,
    pub optional: bool,
    pub ignore_case: bool,
    pub algorithm: Option<Algorithm>,
    pub burst: Option<u64>,
    pub time_zone: Option<String>,
    pub cost: Option<u64>,
    pub costs: Vec<CostSpec>,
    pub plans: BTreeMap<String, QuotaOrOff>,
    pub overrides: Vec<OverrideSpec>,
    pub changes: Vec<ChangeSpec>,
    pub stage: Option<StageName>,
    pub shadow: bool,
    pub refund_on: Vec<String>,
    pub on_store_failure: FailureMode,
    pub local_percent: Option<u8>,
    pub unit: Option<String>,
    pub cost_from: Option<OneOrMore>,
    pub concurrent: Option<QuotaOrOff>,
    pub lease: Option<Length>,
    pub anchor: Option<TextOrDate>,
    pub warn_at: Vec<u8>,
    pub manual: bool,
    pub block_for: Option<Length>,
    pub wait: Option<Length>,
    pub wait_when: Option<ConditionSpec>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OverrideSpec {
    pub when: ConditionSpec,
    pub quota: QuotaOrOff,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CostSpec {
    pub when: ConditionSpec,
    pub cost: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChangeSpec {
    pub at: Moment,
    pub plan: Option<String>,
    pub quota: QuotaOrOff,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Algorithm {
    Sliding,
    Gcra,
    Fixed,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StageName {
    Ip,
    Caller,
    NewWork,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailureMode {
    Open,
    Closed,
    #[default]
    Local,
}

impl LimitRule {
    /// Creates a limit that counts by these attributes on every route. If `by` is empty, everyone
    /// shares one counter.
    pub fn new<'a>(by: impl IntoIterator<Item = &'a str>, quota: Quota) -> Self {
        let spec = LimitSpec {
            by: Some(texts(by).collect()),
            ..LimitSpec::default()
        };
        Self(spec).quota(quota)
    }

    /// Applies only to these routes, such as `POST /orders/{id}`.
    pub fn routes(mut self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.routes.get_or_insert_default().extend(texts(routes));
        self
    }

    /// Does not apply to these routes.
    pub fn except(mut self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.except.extend(texts(routes));
        self
    }

    /// Applies only to the requests that meet `condition`.
    pub fn when(mut self, condition: Condition) -> Self {
        self.0.when = Some(condition.0);
        self
    }

    /// Does not apply to the requests that meet `condition`.
    pub fn unless(mut self, condition: Condition) -> Self {
        self.0.unless = Some(condition.0);
        self
    }

    /// Trims and lowercases each `header.`, `path.`, `query.` and `body.` value, also in the rule's
    /// conditions and grants. A caller's own attributes are left unchanged.
    pub fn ignore_case(mut self, ignore_case: bool) -> Self {
        self.0.ignore_case = ignore_case;
        self
    }

    /// If `true`, the rule skips a request that lacks an attribute in `by`. By default such a
    /// request is an error.
    pub fn optional(mut self, optional: bool) -> Self {
        self.0.optional = optional;
        self
    }

    /// Replaces the default quota. With `None`, a request is limited only if a plan, an override or
    /// the caller supplies a quota.
    pub fn quota(mut self, quota: impl Into<Option<Quota>>) -> Self {
        let quota = quota.into();
        let is_concurrent = quota
            .as_ref()
            .map_or(self.0.concurrent.is_some(), Quota::is_concurrent);
        let quota = Some(QuotaOrOff(quota));
        (self.0.quota, self.0.concurrent) = if is_concurrent {
            (None, quota)
        } else {
            (quota, None)
        };
        self
    }

    /// The units that one request spends, or with a [unit](Self::unit) its estimate. The default is 1.
    pub fn cost(mut self, cost: u64) -> Self {
        self.0.cost = Some(cost);
        self
    }

    /// Sets the cost of the requests that meet `condition`. The first matching condition wins.
    pub fn cost_when(mut self, condition: Condition, cost: u64) -> Self {
        let when = condition.0;
        self.0.costs.push(CostSpec { when, cost });
        self
    }

    /// Takes the cost from an attribute, such as `body.max_tokens`, where the request has it.
    pub fn cost_from(mut self, attribute: &str) -> Self {
        self.0.cost_from = Some(OneOrMore::One(attribute.into()));
        self
    }

    /// Like `cost_from`, but takes the largest value among several attributes.
    pub fn cost_from_largest(mut self, attributes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.cost_from = Some(OneOrMore::More(texts(attributes).collect()));
        self
    }

    /// Makes the limit metered: the cost is reserved up front, and then replaced by the usage that
    /// the handler records in `unit`.
    pub fn unit(mut self, unit: &str) -> Self {
        self.0.unit = Some(unit.into());
        self
    }

    /// How long the slots of a concurrent rule stay taken after their process dies. The default is
    /// 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.lease = Some(Length(lease));
        self
    }

    /// Starts each period at the time in this attribute of the caller, which must be an RFC 3339
    /// timestamp or a date. Pass a literal timestamp or date instead to use one anchor for every
    /// caller.
    pub fn anchor(mut self, attribute: &str) -> Self {
        self.0.anchor = Some(TextOrDate(attribute.into()));
        self
    }

    /// Notifies the observer, once per period, when a subject's settled usage reaches each of these
    /// percentages of the quota.
    pub fn warn_at(mut self, percents: impl IntoIterator<Item = u8>) -> Self {
        self.0.warn_at.extend(percents);
        self
    }

    /// Blocks a subject for the duration `length` as soon as this limit refuses it.
    pub fn block_for(mut self, length: Duration) -> Self {
        self.0.block_for = Some(Length(length));
        self
    }

    /// Queues a request that the limit would refuse until it fits the quota, for up to `length`.
    /// The maximum is 60 seconds.
    pub fn wait(mut self, length: Duration) -> Self {
        self.0.wait = Some(Length(length));
        self
    }

    /// Only the requests that meet `condition` [wait](Self::wait).
    pub fn wait_when(mut self, condition: Condition) -> Self {
        self.0.wait_when = Some(condition.0);
        self
    }

    /// A manual rule covers no route. Code [charges](crate::Gate::charge) it by name.
    pub fn manual(mut self, manual: bool) -> Self {
        self.0.manual = manual;
        self
    }

    /// Whether this is a concurrency limit.
    pub fn is_concurrent(&self) -> bool {
        self.0.concurrent.is_some()
    }

    /// The quota of callers on this plan, or `None` for no limit.
    pub fn plan(mut self, plan: &str, quota: impl Into<Option<Quota>>) -> Self {
        self.0.plans.insert(plan.into(), QuotaOrOff(quota.into()));
        self
    }

    /// The quota of the requests that meet `condition`, or `None` for no limit.
    pub fn override_when(mut self, condition: Condition, quota: impl Into<Option<Quota>>) -> Self {
        self.0.overrides.push(OverrideSpec {
            when: condition.0,
            quota: QuotaOrOff(quota.into()),
        });
        self
    }

    /// Schedules a change of the default quota, or of the quota of `plan` if given. It takes effect
    /// at `time` on the store's clock.
    pub fn change_at(
        mut self,
        time: impl Into<Timestamp>,
        plan: Option<&str>,
        quota: Quota,
    ) -> Self {
        self.0.changes.push(ChangeSpec {
            at: Moment(time.into()),
            plan: plan.map(Into::into),
            quota: QuotaOrOff(Some(quota)),
        });
        self
    }

    /// Sets when the limit is decided. The default is [`Stage::Ip`] for a rule that counts by `ip`
    /// or an unverified attribute and needs no caller attribute, [`Stage::NewWork`] for a metered
    /// or concurrent rule, and otherwise [`Stage::Caller`].
    pub fn stage(mut self, stage: Stage) -> Self {
        self.0.stage = Some(match stage {
            Stage::Ip => StageName::Ip,
            Stage::Caller => StageName::Caller,
            Stage::NewWork => StageName::NewWork,
        });
        self
    }

    /// In shadow mode, the rule counts and reports, but refuses nothing and appears in no header.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.0.shadow = shadow;
        self
    }

    /// Gives the charge back when the response has one of these statuses, such as `402` or `2xx`.
    pub fn refund_on(mut self, statuses: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.refund_on.extend(texts(statuses));
        self
    }

    /// Sets what happens while the store is down. By default, each process enforces the whole quota
    /// by itself. Failing closed answers 503.
    pub fn on_store_failure(mut self, mode: OnStoreFailure) -> Self {
        (self.0.on_store_failure, self.0.local_percent) = match mode {
            OnStoreFailure::Open => (FailureMode::Open, None),
            OnStoreFailure::Local { percent } => (FailureMode::Local, Some(percent)),
            _ => (FailureMode::Closed, None),
        };
        self
    }
}
