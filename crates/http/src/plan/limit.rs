use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use catraca::{Limit, OnStoreFailure, Quota, Timestamp};
use smallvec::SmallVec;

use crate::gate::operator::QuotaSource;
use crate::plan::context::{Context, each};
use crate::plan::matcher::Matcher;
use crate::plan::overrides::Overrides;
use crate::plan::route::Routes;
use crate::plan::source::{Facts, Source};
use crate::policy::condition::Condition;
use crate::policy::error::{Fault, Within};
use crate::policy::limit_rule::{Algorithm, FailureMode, LimitSpec, Stage, StageName};
use crate::refusal::Refusal;

#[derive(Debug)]
pub(crate) struct RateRule {
    pub name: Arc<str>,
    pub routes: Routes,
    pub by: Vec<Source>,
    pub stage: Stage,
    pub shadow: bool,
    pub reads_body: bool,
    pub refund_on: Vec<RangeInclusive<u16>>,
    /// The rule's name and settings, for any quota.
    pub template: Limit,
    cost: u64,
    default: Option<Tier>,
    plans: HashMap<String, Option<Tier>>,
    conditions: Overrides,
    overrides: Vec<Option<Tier>>,
}

/// One of a rule's quotas.
#[derive(Clone, Debug)]
pub(crate) struct Tier {
    pub limit: Limit,
    pub quota: Quota,
    pub change: Option<(Timestamp, Quota)>,
}

/// The quota that a request gets, or `None` for no limit, and why.
pub(crate) type Chosen<'r> = (Option<TierRef<'r>>, QuotaSource);

/// Like a `Cow`, but small, since it is moved on every request.
pub(crate) enum TierRef<'r> {
    Rule(&'r Tier),
    Caller(Box<Tier>),
}

impl std::ops::Deref for TierRef<'_> {
    type Target = Tier;

    fn deref(&self) -> &Tier {
        match self {
            Self::Rule(tier) => tier,
            Self::Caller(tier) => tier,
        }
    }
}

impl RateRule {
    pub fn new(name: Arc<str>, spec: &LimitSpec, context: &Context<'_>) -> Result<Self, Fault> {
        let routes = Routes::new(spec.routes.as_deref(), &spec.except)?;
        let by = spec.by.as_ref().ok_or(
            "`by` is missing: name the attributes to count by, or [] for everyone together",
        )?;
        let by = Source::list(by, &routes, context).within("by")?;
        let shadow = spec.shadow || context.shadow;
        let template = Limit::new(&name, Quota::per_second(0))?
            .shadow(shadow)
            .on_store_failure(failure_mode(spec, context)?);
        let tier = |quota: &Option<Quota>| {
            let quota = quota.clone().map(|quota| shaped(quota, spec));
            quota
                .map(|quota| {
                    template.with_quota(quota.clone()).map(|limit| Tier {
                        limit,
                        quota,
                        change: None,
                    })
                })
                .transpose()
        };

        let quota = spec
            .quota
            .as_ref()
            .ok_or("`quota` is missing: give one such as \"120/1m\"")?;
        let mut default = tier(&quota.0).within("quota")?;
        let plans = spec
            .plans
            .iter()
            .map(|(plan, quota)| Ok((plan.clone(), tier(&quota.0).within(plan)?)));
        let mut plans = plans
            .collect::<Result<HashMap<_, _>, Fault>>()
            .within("plans")?;
        for (index, change) in spec.changes.iter().enumerate() {
            let target = change
                .plan
                .as_ref()
                .map_or(Some(&mut default), |plan| plans.get_mut(plan));
            let quota = change.quota.0.clone().map(|quota| shaped(quota, spec));
            schedule_change(target, change.at.0, quota)
                .within(index)
                .within("changes")?;
        }
        let (mut conditions, mut overrides) = (Overrides::default(), Vec::new());
        for (index, spec) in spec.overrides.iter().enumerate() {
            let matcher =
                Matcher::new(Condition::flatten(&spec.when), &routes, context).within("when");
            conditions.push(matcher.within(index).within("overrides")?);
            overrides.push(
                tier(&spec.quota.0)
                    .within("quota")
                    .within(index)
                    .within("overrides")?,
            );
        }

        let sources = || by.iter().chain(conditions.sources());
        let needs_caller =
            !plans.is_empty() || sources().any(|source| matches!(source, Source::Caller(_)));
        let by_address = by
            .iter()
            .any(|source| matches!(source, Source::Ip | Source::Unverified(_)));
        let stage = match spec.stage {
            Some(StageName::Ip) if needs_caller => {
                return Err("the `ip` stage runs before the caller is known, but this rule needs its attributes")
                    .within("stage");
            }
            Some(StageName::Ip) => Stage::Ip,
            None if by_address && !needs_caller => Stage::Ip,
            Some(StageName::Caller) | None => Stage::Caller,
            Some(StageName::NewWork) => Stage::NewWork,
        };
        let reads_body = sources().any(|source| matches!(source, Source::Body(_)));
        let (refund_on, cost) = (
            each(&spec.refund_on, statuses).within("refund_on")?,
            spec.cost.unwrap_or(1),
        );
        Ok(Self {
            name,
            routes,
            by,
            stage,
            shadow,
            reads_body,
            refund_on,
            template,
            cost,
            default,
            plans,
            conditions,
            overrides,
        })
    }

    #[inline]
    pub fn choose<'r, 'a>(&'r self, facts: &impl Facts<'a>) -> Result<Chosen<'r>, Refusal> {
        let caller = facts.caller();
        if let Some(quota) = caller.and_then(|caller| caller.quota_for(&self.name)) {
            let tier = Tier {
                limit: self.template.with_quota(quota.clone())?,
                quota: quota.clone(),
                change: None,
            };
            return Ok((Some(TierRef::Caller(Box::new(tier))), QuotaSource::Caller));
        }
        let plan = || self.plans.get(caller?.get("plan")?);
        let (tier, source) = match self.conditions.first(facts, &self.routes)? {
            Some(index) => (&self.overrides[index], QuotaSource::Override(index)),
            None => plan().map_or((&self.default, QuotaSource::Default), |tier| {
                (tier, QuotaSource::Plan)
            }),
        };
        Ok((tier.as_ref().map(TierRef::Rule), source))
    }

    #[inline]
    pub fn subject<'a>(
        &self,
        facts: &impl Facts<'a>,
    ) -> Result<SmallVec<[Cow<'a, str>; 2]>, Refusal> {
        let mut parts = SmallVec::new();
        for source in &self.by {
            parts.push(facts.required(source, &self.routes)?);
        }
        Ok(parts)
    }

    pub fn cost<'a>(&self, facts: &impl Facts<'a>) -> u64 {
        facts
            .caller()
            .and_then(|caller| caller.cost_for(&self.name))
            .unwrap_or(self.cost)
    }

    pub fn skips<'a>(&self, facts: &impl Facts<'a>) -> bool {
        let lacks = |caller: &crate::Caller| {
            self.by
                .iter()
                .any(|by| matches!(by, Source::Caller(name) if caller.get(name).is_none()))
        };
        facts
            .caller()
            .is_some_and(|caller| caller.is_anonymous() && lacks(caller))
    }
}

/// A file gives the algorithm once, for all of a rule's quotas.
fn shaped(mut quota: Quota, spec: &LimitSpec) -> Quota {
    quota = match spec.algorithm {
        Some(Algorithm::Sliding) => quota.sliding(),
        Some(Algorithm::Gcra) => quota.gcra(),
        Some(Algorithm::Fixed) => quota.fixed(),
        None => quota,
    };
    quota = spec.burst.into_iter().fold(quota, Quota::burst);
    spec.time_zone
        .as_deref()
        .into_iter()
        .fold(quota, Quota::time_zone)
}

fn schedule_change(
    tier: Option<&mut Option<Tier>>,
    at: Timestamp,
    quota: Option<Quota>,
) -> Result<(), Fault> {
    match (tier, quota) {
        (None, _) => Err("its plan is not among the rule's `plans`".into()),
        (
            Some(Some(Tier {
                change: Some(_), ..
            })),
            _,
        ) => Err("a quota can have one dated change".into()),
        (Some(Some(tier)), Some(quota)) => {
            tier.limit = tier.limit.clone().change_at(at, quota.clone())?;
            tier.change = Some((at, quota));
            Ok(())
        }
        _ => {
            Err("a dated change goes from one quota to another, and neither can be \"off\"".into())
        }
    }
}

fn failure_mode(spec: &LimitSpec, context: &Context<'_>) -> Result<OnStoreFailure, Fault> {
    match (spec.on_store_failure, spec.local_percent) {
        (FailureMode::Open, None) => Ok(OnStoreFailure::Open),
        (FailureMode::Closed, None) => Ok(OnStoreFailure::Closed),
        (FailureMode::Local, _) if context.hooks.is_some_and(|hooks| !hooks.has_fallback) => {
            Err("there is no local store: call `fallback` on the builder")
                .within("on_store_failure")
        }
        (FailureMode::Local, Some(percent @ 1..=100)) => Ok(OnStoreFailure::Local { percent }),
        (FailureMode::Local, _) => {
            Err("\"local\" needs `local_percent`, from 1 to 100").within("on_store_failure")
        }
        (_, Some(_)) => Err("it goes with `on_store_failure = \"local\"`").within("local_percent"),
    }
}

fn statuses(text: &str) -> Result<RangeInclusive<u16>, Fault> {
    match (
        text.to_ascii_lowercase()
            .strip_suffix("xx")
            .map(str::parse::<u16>),
        text.parse(),
    ) {
        (Some(Ok(class @ 1..=5)), _) => Ok(class * 100..=class * 100 + 99),
        (_, Ok(status @ 100..=599)) => Ok(status..=status),
        _ => Err(
            format!("{text:?} is not a status such as \"402\", or a class such as \"2xx\"").into(),
        ),
    }
}
