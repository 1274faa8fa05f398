//! Finding a request's idempotency key, and claiming it.

use std::sync::Arc;

use catraca::Claimed;
use http::HeaderValue;
use smallvec::SmallVec;

use crate::framework::{Framework, WholeResponse};
use crate::plan::key::KeyRule;
use crate::plan::label::label;
use crate::refusal::Refusal;
use crate::request::fingerprint::fingerprint;
use crate::stages::claim::ClaimHandle;
use crate::stages::replay::ResponseCopy;
use crate::stages::state::RequestState;

pub(crate) enum Keyed {
    Claimed(ClaimHandle),
    Replay(Box<WholeResponse>),
}

impl<F: Framework> RequestState<F> {
    /// `None` if no rule applies, or the key is optional and absent.
    pub async fn claim(&mut self, request: &mut F::Request) -> Result<Option<Keyed>, Refusal> {
        let covering: SmallVec<[_; 2]> = self.plan.keys(&self.rules).cloned().collect();
        for rule in covering {
            if rule.finds_key_in_body() {
                self.read_body(request).await;
            }
            if let Some(unless) = &rule.unless
                && unless.matches(
                    &self.facts.with::<F>(&self.gate.hooks, request),
                    &rule.routes,
                )?
            {
                continue;
            }
            let keyed = self.claim_under(&rule, request).await;
            return keyed.map_err(|refusal| refusal.by_rule(&rule.name));
        }
        Ok(None)
    }

    async fn claim_under(
        &mut self,
        rule: &Arc<KeyRule>,
        request: &mut F::Request,
    ) -> Result<Option<Keyed>, Refusal> {
        let Some(text) = rule.read(&self.facts.with::<F>(&self.gate.hooks, request))? else {
            self.limits.lacks_key = true;
            return Ok(None);
        };
        if rule.reads_body() {
            self.read_body(request).await;
        }

        let key = rule.key(&text, &self.facts.with::<F>(&self.gate.hooks, request))?;
        let key = if rule.fingerprint {
            key.fingerprint(fingerprint(request, self.facts.body()?)?)
        } else {
            // Without a fingerprint, one rule still must not replay another's response.
            key.fingerprint(&*rule.name)
        };

        // A gate further out has claimed this very key for the request.
        if F::get::<ClaimHandle>(request).is_some_and(|outer| outer.claim.holds(&key)) {
            return Ok(None);
        }

        let label = label(
            &rule.label,
            &self.facts.with::<F>(&self.gate.hooks, request),
            &rule.routes,
        );
        let claiming =
            self.gate
                .idempotency
                .claim_for(&rule.terms, &key, &label, Some(&self.facts));
        match claiming.await? {
            Claimed::New(claim) => {
                let rule = rule.clone();
                Ok(Some(Keyed::Claimed(ClaimHandle { claim, rule })))
            }
            Claimed::Replay(stored) => {
                let mut reply = ResponseCopy::load(&stored)?.into_reply();
                if let Some(name) = &rule.replay_header {
                    reply
                        .headers_mut()
                        .insert(name, HeaderValue::from_static("true"));
                }
                Ok(Some(Keyed::Replay(Box::new(reply))))
            }
        }
    }
}
