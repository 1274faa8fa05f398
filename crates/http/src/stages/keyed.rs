//! Finding a request's idempotency key, and claiming it.

use std::sync::Arc;

use catraca::Claimed;
use http::HeaderValue;
use smallvec::SmallVec;

use crate::framework::{Framework, Reply};
use crate::plan::key::KeyRule;
use crate::plan::matcher::Matcher;
use crate::refusal::Refusal;
use crate::request::fingerprint::fingerprint;
use crate::stages::claim::ClaimHandle;
use crate::stages::replay;
use crate::stages::state::Visit;

pub(crate) enum Keyed {
    Claimed(ClaimHandle),
    Replay(Reply),
}

impl<F: Framework> Visit<F> {
    /// `None` if no rule applies, or the key is optional and absent.
    pub(crate) async fn claim(
        &mut self,
        request: &mut F::Request,
    ) -> Result<Option<Keyed>, Refusal> {
        let rules = self.rules.clone();
        let covering: SmallVec<[_; 2]> = self.plan.keys(&rules).collect();
        for rule in covering {
            if rule.finds_key_in_body() {
                self.read_body(request).await;
            }
            let excused = |unless| {
                Matcher::matches(
                    unless,
                    &self.known.with::<F>(&self.gate.hooks, request),
                    &rule.routes,
                )
            };
            if !rule.unless.as_ref().map_or(Ok(false), excused)? {
                return self
                    .claim_under(rule, request)
                    .await
                    .map_err(|refusal| refusal.by_rule(&rule.name));
            }
        }
        Ok(None)
    }

    async fn claim_under(
        &mut self,
        rule: &Arc<KeyRule>,
        request: &mut F::Request,
    ) -> Result<Option<Keyed>, Refusal> {
        let Some(text) = rule.read(&self.known.with::<F>(&self.gate.hooks, request))? else {
            self.limits.lacks_key = true;
            return Ok(None);
        };
        if rule.reads_body() {
            self.read_body(request).await;
        }
        let key = rule.key(&text, &self.known.with::<F>(&self.gate.hooks, request))?;
        // Without a fingerprint, one rule still must not replay another's response.
        let key = if rule.fingerprint {
            key.fingerprint(fingerprint(request, self.known.body()?)?)
        } else {
            key.fingerprint(&*rule.name)
        };
        Ok(Some(
            match self
                .gate
                .idempotency
                .claim_on(&rule.terms, &key, Some(&self.known))
                .await?
            {
                Claimed::New(claim) => Keyed::Claimed(ClaimHandle {
                    claim,
                    rule: rule.clone(),
                }),
                Claimed::Replay(stored) => {
                    let mut reply = replay::load(&stored)?;
                    if let Some(name) = &rule.replay_header {
                        reply
                            .headers_mut()
                            .insert(name, HeaderValue::from_static("true"));
                    }
                    Keyed::Replay(reply)
                }
            },
        ))
    }
}
