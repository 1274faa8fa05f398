//! What the limits of one stage charge one request.

use std::ops::Range;

use catraca::__private::Grants;
use catraca::{Charge, Decision, GrantKind};
use smallvec::SmallVec;

use crate::plan::limit::{RateRule, SubjectParts};
use crate::plan::source::Facts;
use crate::plan::tier::TierRef;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::limits::Limits;
use crate::request::reading::Reading;

type Few<T> = SmallVec<[T; 2]>;

/// A rule that applies, with its quota and cost for this request.
pub(crate) struct RuleCharge<'a> {
    pub rule: &'a RateRule,
    tier: TierRef<'a>,
    /// Its subject's parts among [`StageCharges::values`].
    subject: Range<usize>,
    pub cost: u64,
}

#[derive(Default)]
pub(crate) struct StageCharges<'a> {
    pub rules: Few<RuleCharge<'a>>,
    values: SubjectParts<'a>,
}

impl<'a> StageCharges<'a> {
    /// Adds `rule`, unless it skips this request or is off for it. A block is an error.
    #[inline]
    pub fn add<'f: 'a>(
        &mut self,
        rule: &'a RateRule,
        facts: &impl Facts<'f>,
        grants: &Grants,
    ) -> Result<(), Refusal> {
        if !rule.applies(facts)? {
            return Ok(());
        }
        let standing = rule.standing(facts, grants);
        if let Some(block) = standing.as_ref().filter(|it| it.kind == GrantKind::Block) {
            // The reason is for operators.
            let refusal = Refusal::of(RefusalKind::Blocked, "this caller is blocked");
            return Err(refusal.with_retry_after(block.left));
        }
        let (Some(tier), _) = rule.choose(facts, standing.as_ref())? else {
            return Ok(());
        };

        let tier = rule.anchor(tier, facts)?;
        let cost = rule.metering.cost(&tier.limit, facts, &rule.routes)?;
        let start = self.values.len();
        rule.subject(facts, &mut self.values)?;
        self.rules.push(RuleCharge {
            rule,
            tier,
            subject: start..self.values.len(),
            cost,
        });
        Ok(())
    }

    /// The parts of all subjects, for [`charges`](Self::charges) to borrow.
    #[inline]
    pub fn parts(&self) -> Few<&str> {
        let mut parts = Few::new();
        for value in &self.values {
            parts.push(&**value);
        }
        parts
    }

    #[inline]
    pub fn charges<'c>(&'c self, parts: &'c [&str]) -> Few<Charge<'c>> {
        let mut charges = Few::new();
        for it in &self.rules {
            charges.push(it.tier.limit.of(&parts[it.subject.clone()]).cost(it.cost));
        }
        charges
    }

    /// Adds to `limits` what `decision` says of each rule.
    #[inline]
    pub fn note(&self, decision: &Decision, limits: &mut Limits) {
        let at = decision.decided_at();
        for (charge, status) in self.rules.iter().zip(decision.limits()) {
            limits.readings.push(Reading {
                rule: charge.rule.heading.clone(),
                // The headers read the level several times, so it is worked out once.
                status: status.revised(status.verdict(), status.level()),
                window: charge.tier.limit.rate_at(at).0.window(),
                at,
            });
        }
    }
}
