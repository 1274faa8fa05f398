//! One stage's size rules and limits, decided together.

use catraca::{EventKind, Receipt};

use crate::framework::Framework;
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::declared_length;
use crate::stages::charges::StageCharges;
use crate::stages::state::RequestState;

impl<F: Framework> RequestState<F> {
    /// A request with a fault is still counted by the limits that can be decided, or malformed requests would be free.
    /// One that can never fit spends nothing.
    pub async fn decide(&mut self, stage: Stage, request: &mut F::Request) -> Result<(), Refusal> {
        let plan = self.plan.stage(stage);
        let mut fault = None;
        if plan.has_sizes || plan.reads_body {
            fault = Box::pin(self.examine_body(stage, request)).await?;
        }
        if !plan.has_limits {
            return fault.map_or(Ok(()), Err);
        }

        let mut owed = StageCharges::default();
        for rule in self.plan.limits(&self.rules).filter(|it| it.stage == stage) {
            let facts = self.facts.with::<F>(&self.gate.hooks, request);
            match owed.add(rule, &facts, &self.gate.grants) {
                Ok(()) => {}
                Err(_) if rule.shadow => self.report(EventKind::ShadowDenied, Some(&rule.name)),
                Err(block) if block.kind() == RefusalKind::Blocked => {
                    return Err(block.by_rule(&rule.name));
                }
                Err(refusal) => fault = fault.or(Some(refusal.by_rule(&rule.name))),
            }
        }
        // Work that will not run reserves nothing.
        let is_in_vain = fault.is_some() && plan.is_metered && stage == Stage::NewWork;
        if owed.rules.is_empty() || is_in_vain {
            return fault.map_or(Ok(()), Err);
        }

        let limiter = &self.gate.limiter;
        let parts = owed.parts();
        let charges = owed.charges(&parts);
        if let Some(too_large) = fault.take_if(|it| it.kind() == RefusalKind::NeverFits) {
            // Only for the headers, so a failure is no reason to say anything else.
            if let Ok(decision) = Box::pin(limiter.peek(&charges)).await {
                owed.note(&decision, &mut self.limits);
            }
            return Err(too_large);
        }

        let decision = if plan.is_metered {
            let meter = self.new_meter();
            self.meters.push(meter.clone());
            Box::pin(meter.reserve(&charges)).await?
        } else {
            limiter.check_for(&charges, Some(&self.facts)).await?
        };
        owed.note(&decision, &mut self.limits);
        if owed.rules.iter().any(|it| !it.rule.refund_on.is_empty()) {
            self.receipts.push(Receipt::of(&charges, &decision));
        }
        if !decision.is_allowed() {
            fault = self.limits.refusal();
        }
        fault.map_or(Ok(()), Err)
    }

    /// Reads the body if the stage needs it, and returns what the size rules have against it.
    async fn examine_body(
        &mut self,
        stage: Stage,
        request: &mut F::Request,
    ) -> Result<Option<Refusal>, Refusal> {
        let plan = self.plan.stage(stage);
        let declared = declared_length(request);
        let is_measured = plan.has_sizes
            && self
                .plan
                .sizes(&self.rules)
                .any(|it| it.reads_body(declared));

        if plan.reads_body || is_measured {
            if self.facts.body.is_none() && declared != Some(0) {
                self.refuse_unread(stage, request).await?;
            }
            self.read_body(request).await;
        }
        if plan.has_sizes {
            return Ok(self.check_sizes(request, declared).err());
        }
        Ok(None)
    }

    /// Refuses a caller who is over a limit that does not need the body, before the body takes any memory.
    async fn refuse_unread(
        &mut self,
        stage: Stage,
        request: &mut F::Request,
    ) -> Result<(), Refusal> {
        let mut owed = StageCharges::default();
        for rule in self.plan.limits(&self.rules) {
            // A reservation is not foreseen, which would cost each metered call one more round trip, nor is a refusal that starts
            // a block.
            if rule.stage == stage
                && !rule.reads_body
                && !rule.metering.is_reserved()
                && !rule.blocks
            {
                let facts = self.facts.with::<F>(&self.gate.hooks, request);
                // Any other fault is reported when the stage is decided.
                if let Err(block) = owed.add(rule, &facts, &self.gate.grants)
                    && block.kind() == RefusalKind::Blocked
                    && !rule.shadow
                {
                    return Err(block.by_rule(&rule.name));
                }
            }
        }
        if owed.rules.is_empty() {
            return Ok(());
        }

        let parts = owed.parts();
        let charges = owed.charges(&parts);
        let foreseen = self
            .gate
            .limiter
            .foresee_refusal(&charges, Some(&self.facts));
        let Some(decision) = foreseen.await else {
            return Ok(());
        };
        owed.note(&decision, &mut self.limits);
        self.limits.refusal().map_or(Ok(()), Err)
    }
}
