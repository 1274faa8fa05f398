//! The part of a limit that makes it metered, concurrent or billed by period.

use std::sync::Arc;

use catraca::__private::read_anchor;
use catraca::{Charge, Limit};

use crate::plan::context::Context;
use crate::plan::route::Routes;
use crate::plan::source::{Facts, Source};
use crate::policy::error::{Fault, Within};
use crate::policy::limit_rule::LimitSpec;
use crate::refusal::{Refusal, RefusalKind};

/// What a limit counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Measure {
    /// Costs that are known beforehand.
    Requests,
    /// What handlers record.
    Unit(Arc<str>),
    /// What runs at once.
    Slots,
}

/// What a request is charged, or has reserved.
#[derive(Clone, Copy)]
pub(crate) enum Cost {
    /// The request or the application has said it, so it must fit.
    Stated(u64),
    /// The policy's own, which in a metered rule is only a guess.
    Usual(u64),
}

impl Cost {
    #[inline]
    pub fn on(self, charge: Charge<'_>) -> Charge<'_> {
        match self {
            Self::Stated(cost) => charge.cost(cost),
            Self::Usual(cost) => charge.guess(cost),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Metering {
    pub measure: Measure,
    pub cost_from: Option<Source>,
    pub anchor: Option<Source>,
    cost: u64,
    warns: bool,
}

impl Metering {
    pub fn new(spec: &LimitSpec, routes: &Routes, context: &Context<'_>) -> Result<Self, Fault> {
        check_combination(spec)?;
        let measure = match &spec.unit {
            Some(unit) => Measure::Unit(unit.as_str().into()),
            None if spec.concurrent.is_some() => Measure::Slots,
            None => Measure::Requests,
        };

        let source = |text: &String| Source::new(text.trim(), routes, context);
        // Naming an anchor declares its attribute.
        let anchor = spec.anchor.as_ref().map(|text| match text.trim() {
            name if name.is_empty() || name.contains('.') => source(text),
            name => Ok(Source::Caller(name.into())),
        });
        Ok(Self {
            measure,
            cost_from: spec
                .cost_from
                .as_ref()
                .map(source)
                .transpose()
                .within("cost_from")?,
            anchor: anchor.transpose().within("anchor")?,
            cost: spec.cost.unwrap_or(1),
            warns: !spec.warn_at.is_empty(),
        })
    }

    /// Whether what it charges goes on a meter.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.is_reserved() || self.warns
    }

    #[inline]
    pub fn is_reserved(&self) -> bool {
        !matches!(self.measure, Measure::Requests)
    }

    /// What a request is charged under `limit`, or its estimate.
    #[inline]
    pub fn cost<'a>(
        &self,
        limit: &Limit,
        facts: &impl Facts<'a>,
        routes: &Routes,
    ) -> Result<Cost, Refusal> {
        if let Some(own) = facts.caller().and_then(|it| it.cost_for(limit.name())) {
            return Ok(Cost::Stated(own));
        }
        if let Some(source) = &self.cost_from
            && let Some(text) = facts
                .number(source, routes)?
                .filter(|text| !text.is_empty())
        {
            if !text.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(source.unreadable("must be a whole number from 0 up"));
            }
            // One that is too large to hold never fits.
            return Ok(Cost::Stated(text.parse().unwrap_or(u64::MAX)));
        }
        Ok(Cost::Usual(self.cost))
    }
}

/// `limit` with its periods beginning at the moment in `anchor`.
pub(crate) fn anchored<'a>(
    limit: &Limit,
    anchor: &Source,
    facts: &impl Facts<'a>,
    routes: &Routes,
) -> Result<Limit, Refusal> {
    let text = facts.value(anchor, routes).ok().flatten();
    let Some(moment) = text.and_then(|text| read_anchor(limit, &text)) else {
        let fix = format!(
            "the limit {:?} needs the attribute `{anchor}` as a date, such as 2030-01-31, or a moment, such as 2030-01-31T09:00:00Z",
            limit.name()
        );
        return Err(Refusal::of(RefusalKind::Misconfigured, fix));
    };
    Ok(limit.clone().anchor(moment)?)
}

/// Refuses a field that the rule's kind would ignore.
fn check_combination(spec: &LimitSpec) -> Result<(), Fault> {
    let not_for_slots = [
        ("quota", spec.quota.is_some()),
        ("unit", spec.unit.is_some()),
        ("cost", spec.cost.is_some()),
        ("cost_from", spec.cost_from.is_some()),
        ("anchor", spec.anchor.is_some()),
        ("warn_at", !spec.warn_at.is_empty()),
        ("refund_on", !spec.refund_on.is_empty()),
    ];
    let not_for_code = [
        ("routes", spec.routes.is_some()),
        ("except", !spec.except.is_empty()),
        ("stage", spec.stage.is_some()),
        ("cost", spec.cost.is_some()),
        ("cost_from", spec.cost_from.is_some()),
        ("refund_on", !spec.refund_on.is_empty()),
    ];
    let given = |fields: &[(&'static str, bool)]| {
        fields
            .iter()
            .find(|(_, is_given)| *is_given)
            .map(|(name, _)| *name)
    };

    if spec.concurrent.is_some()
        && let Some(field) = given(&not_for_slots)
    {
        return Err("it does not go with `concurrent`: make that a limit of its own").within(field);
    }
    if spec.manual
        && let Some(field) = given(&not_for_code)
    {
        return Err("it does not go with `manual`, where code says what is charged and when")
            .within(field);
    }
    if spec.lease.is_some() && spec.concurrent.is_none() {
        return Err("it goes with `concurrent`").within("lease");
    }
    Ok(())
}
