//! One stage's limits, decided together.

use std::borrow::Cow;

use catraca::{Charge, EventKind, Limit, Receipt};
use smallvec::SmallVec;

use crate::framework::Framework;
use crate::plan::limit::{RateRule, TierRef};
use crate::plan::source::Facts;
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::declared_length;
use crate::stages::state::Visit;

type Few<T> = SmallVec<[T; 2]>;

/// A rule that applies, with its quota and subject for this request.
struct Due<'r, 'a> {
    rule: &'r RateRule,
    tier: TierRef<'r>,
    subject: Few<Cow<'a, str>>,
    cost: u64,
}

impl<F: Framework> Visit<F> {
    pub(crate) async fn stage(
        &mut self,
        stage: Stage,
        request: &mut F::Request,
    ) -> Result<(), Refusal> {
        let limited =
            !self.known.unlimited && self.plan.limits(&self.rules, stage).next().is_some();
        if limited && self.will_read_body(stage, request) {
            Box::pin(self.refuse_unread(stage, request)).await?;
        }
        let mut fault = None;
        if stage == Stage::Caller && self.plan.caps(&self.rules).next().is_some() {
            fault = Box::pin(self.check_sizes(request)).await.err();
        }
        if limited {
            if self
                .plan
                .limits(&self.rules, stage)
                .any(|rule| rule.reads_body)
            {
                Box::pin(self.read_body(request)).await;
            }
            self.charge(stage, request, &mut fault).await?;
        }
        fault.map_or(Ok(()), Err)
    }

    fn will_read_body(&self, stage: Stage, request: &F::Request) -> bool {
        let declared = declared_length(request);
        let mut caps = self
            .plan
            .caps(&self.rules)
            .filter(|_| stage == Stage::Caller);
        let is_needed = caps.any(|cap| cap.reads_body(declared))
            || self
                .plan
                .limits(&self.rules, stage)
                .any(|rule| rule.reads_body);
        is_needed && self.known.body.is_none() && declared != Some(0)
    }

    /// Refuses a caller who is over a limit that does not need the body, before the body takes any memory.
    async fn refuse_unread(
        &mut self,
        stage: Stage,
        request: &mut F::Request,
    ) -> Result<(), Refusal> {
        let dues: Few<_> = {
            let facts = self.known.with::<F>(&self.gate.hooks, request);
            let rules = self
                .plan
                .limits(&self.rules, stage)
                .filter(|rule| !rule.reads_body);
            rules.filter_map(|rule| due(rule, &facts).ok()?).collect()
        };
        if dues.is_empty() {
            return Ok(());
        }
        let subjects = subjects(&dues);
        let charges = charges(&dues, &subjects);
        match self
            .gate
            .limiter
            .foresee_refusal(&charges, Some(&self.known))
            .await
        {
            Some(refusal) => self.limits.note(limits(&dues), &refusal),
            None => Ok(()),
        }
    }

    /// A request with a `fault` is still counted by the limits that can be decided, or malformed requests would be
    /// free. One that can never fit spends nothing.
    async fn charge(
        &mut self,
        stage: Stage,
        request: &mut F::Request,
        fault: &mut Option<Refusal>,
    ) -> Result<(), Refusal> {
        let mut dues = Few::new();
        {
            let facts = self.known.with::<F>(&self.gate.hooks, request);
            for rule in self.plan.limits(&self.rules, stage) {
                match due(rule, &facts) {
                    Ok(due) => dues.extend(due),
                    Err(_) if rule.shadow => self.report(EventKind::ShadowDenied, Some(&rule.name)),
                    Err(refusal) => _ = fault.get_or_insert(refusal.by_rule(&rule.name)),
                }
            }
        }
        if dues.is_empty() {
            return Ok(());
        }
        let subjects = subjects(&dues);
        let charges = charges(&dues, &subjects);

        let limiter = &self.gate.limiter;
        let spends = fault
            .as_ref()
            .is_none_or(|fault| fault.kind() != RefusalKind::NeverFits);
        let decision = if spends {
            limiter.check_for(&charges, Some(&self.known)).await?
        } else if let Ok(decision) = Box::pin(limiter.peek(&charges)).await {
            decision
        } else {
            return Ok(());
        };
        if spends && dues.iter().any(|due| !due.rule.refund_on.is_empty()) {
            self.receipts.push(Receipt::of(&charges, &decision));
        }

        self.limits
            .note(limits(&dues), &decision)
            .or_else(|refusal| if spends { Err(refusal) } else { Ok(()) })
    }

    async fn check_sizes(&mut self, request: &mut F::Request) -> Result<(), Refusal> {
        let (rules, declared) = (self.rules.clone(), declared_length(request));
        let caps: Few<_> = self.plan.caps(&rules).collect();
        if caps.iter().any(|cap| cap.reads_body(declared)) {
            self.read_body(request).await;
        }
        for cap in caps {
            match cap.check(
                declared,
                self.known
                    .body
                    .as_ref()
                    .filter(|_| cap.reads_body(declared)),
            ) {
                Ok(()) => {}
                Err(_) if cap.shadow => self.report(EventKind::ShadowDenied, Some(&cap.name)),
                Err(refusal) => return Err(refusal.by_rule(&cap.name)),
            }
        }
        Ok(())
    }

    /// A refund that fails leaves the charge, and the observer hears of it.
    pub(crate) async fn refund(&mut self, status: u16) {
        let stages = [Stage::Ip, Stage::Caller, Stage::NewWork];
        let refunded: Few<&str> = stages
            .into_iter()
            .flat_map(|stage| self.plan.limits(&self.rules, stage))
            .filter(|rule| {
                rule.refund_on
                    .iter()
                    .any(|statuses| statuses.contains(&status))
            })
            .map(|rule| &*rule.name)
            .collect();
        for mut receipt in std::mem::take(&mut self.receipts) {
            receipt.retain(|name| refunded.contains(&name));
            for (rule, status, at) in self
                .gate
                .limiter
                .refund_and_peek(receipt)
                .await
                .unwrap_or_default()
            {
                self.limits.revise(rule.name(), status, at);
            }
        }
    }
}

#[inline]
fn due<'r, 'a>(rule: &'r RateRule, facts: &impl Facts<'a>) -> Result<Option<Due<'r, 'a>>, Refusal> {
    if rule.skips(facts) {
        return Ok(None);
    }
    let Some(tier) = rule.choose(facts)?.0 else {
        return Ok(None);
    };
    Ok(Some(Due {
        rule,
        tier,
        subject: rule.subject(facts)?,
        cost: rule.cost(facts),
    }))
}

fn subjects<'d>(dues: &'d [Due<'_, '_>]) -> Few<Few<&'d str>> {
    dues.iter()
        .map(|due| due.subject.iter().map(|part| &**part).collect())
        .collect()
}

fn charges<'d>(dues: &'d [Due<'_, '_>], subjects: &'d [Few<&str>]) -> Few<Charge<'d>> {
    dues.iter()
        .zip(subjects)
        .map(|(due, parts)| due.tier.limit.of(&parts[..]).cost(due.cost))
        .collect()
}

fn limits<'d>(dues: &'d [Due<'_, '_>]) -> impl Iterator<Item = (&'d RateRule, &'d Limit)> {
    dues.iter().map(|due| (due.rule, &due.tier.limit))
}
