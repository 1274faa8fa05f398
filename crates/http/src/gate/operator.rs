//! Why a caller is refused, and how to unblock them.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use catraca::{Error, Key, LimitStatus, Quota, Timestamp};

use crate::caller::Caller;
use crate::gate::handle::Gate;
use crate::plan::key::KeyRule;
use crate::plan::limit::{RateRule, SubjectParts};
use crate::plan::route::Routes;
use crate::plan::rules::Rules;
use crate::plan::source::{Facts, Source};
use crate::plan::tier::QuotaSource;
use crate::refusal::{Refusal, whole_seconds};
use crate::stages::replay;

/// Whom an operator asks about: the attributes that their requests have.
///
/// ```
/// use catraca_http::{Caller, Inquiry};
///
/// let inquiry = Inquiry::new(Caller::new().account("acme")).ip([203, 0, 113, 9]).with("body.email", "a@example.com");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Inquiry {
    caller: Caller,
    ip: Option<IpAddr>,
    values: Vec<(String, String)>,
}

impl Inquiry {
    /// About the caller that `identify` would return.
    pub fn new(caller: Caller) -> Self {
        Self {
            caller,
            ip: None,
            values: Vec::new(),
        }
    }

    /// From this client address.
    pub fn ip(self, ip: impl Into<IpAddr>) -> Self {
        Self {
            ip: Some(ip.into().to_canonical()),
            ..self
        }
    }

    /// With an attribute of the request, named as in the policy: `header.…`, `path.…`, `body.…` or `unverified.…`.
    pub fn with(mut self, attribute: &str, value: impl Into<String>) -> Self {
        let mut attribute = attribute.to_owned();
        if attribute.starts_with("header.") {
            attribute.make_ascii_lowercase();
        }
        self.values.push((attribute, value.into()));
        self
    }
}

impl fmt::Debug for Inquiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inquiry")
            .field("caller", &self.caller)
            .finish_non_exhaustive()
    }
}

/// An inquiry's attributes, as the rules read them.
struct Stated<'a> {
    inquiry: &'a Inquiry,
    rules: &'a Rules,
}

impl Inquiry {
    fn under<'a>(&'a self, rules: &'a Rules) -> Stated<'a> {
        Stated {
            inquiry: self,
            rules,
        }
    }
}

impl<'a> Facts<'a> for Stated<'a> {
    fn ip(&self) -> Result<Option<IpAddr>, Refusal> {
        Ok(self.inquiry.ip)
    }

    fn caller(&self) -> Option<&'a Caller> {
        Some(&self.inquiry.caller)
    }

    fn value(&self, source: &Source, _: &Routes) -> Result<Option<Cow<'a, str>>, Refusal> {
        let Inquiry { caller, ip, values } = self.inquiry;
        Ok(match source {
            Source::Ip => ip.map(|ip| self.rules.client_ip.client(ip).to_string().into()),
            Source::Caller(name) => caller.get(name).map(Cow::from),
            _ => {
                let wanted = source.to_string();
                let given = values.iter().rfind(|(name, _)| *name == wanted);
                given.map(|(_, value)| value.into())
            }
        })
    }

    fn required(&self, source: &Source, routes: &Routes) -> Result<Cow<'a, str>, Refusal> {
        self.value(source, routes)?
            .ok_or_else(|| source.unreadable("is not in the inquiry"))
    }
}

/// What one limit holds for a caller. It displays as a line for an operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The limit's name.
    pub rule: String,
    /// The quota in force, or `None` if the rule is off for this caller, or its `when` is not met.
    pub quota: Option<Quota>,
    /// Where that comes from.
    pub source: QuotaSource,
    /// The date from which it has held, if a dated change brought it.
    pub changed_at: Option<Timestamp>,
    /// The usage, and what the next request would be told. `None` if the rule is off or an attribute is missing.
    pub status: Option<LimitStatus>,
    /// An attribute that the rule counts by and the inquiry does not give.
    pub missing: Option<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, source, .. } = self;
        let Some(quota) = &self.quota else {
            return write!(f, "{rule}: off ({source:?})");
        };
        let dated = self.changed_at.map_or("", |_| ", after its dated change");
        write!(f, "{rule}: {quota} ({source:?}{dated})")?;

        let Some(status) = &self.status else {
            let missing = self.missing.as_deref().unwrap_or_default();
            return write!(f, ", needs `{missing}`");
        };
        let remaining = status.remaining();
        let verdict = status.verdict();
        let wait = whole_seconds(status.retry_after());
        let shadow = if status.is_shadow() {
            ", in shadow"
        } else {
            ""
        };
        write!(f, ", {remaining} left, {verdict:?}, wait {wait} s{shadow}")
    }
}

impl<F> Gate<F> {
    /// Every limit of the policy, whatever its routes, as it stands for this caller. It spends nothing.
    ///
    /// # Errors
    ///
    /// The store failed.
    pub async fn explain(&self, inquiry: &Inquiry) -> Result<Vec<Explanation>, Error> {
        let rules = self.0.rules.load_full();
        let mut explanations = Vec::new();
        for rule in &rules.limits {
            explanations.push(self.explain_rule(rule, &inquiry.under(&rules)).await?);
        }
        Ok(explanations)
    }

    async fn explain_rule(
        &self,
        rule: &RateRule,
        facts: &Stated<'_>,
    ) -> Result<Explanation, Error> {
        let (tier, source) = rule.tiers.choose(facts, &rule.routes).map_err(invalid)?;
        let applies = rule.is_condition_met(facts).map_err(invalid)?;
        let tier = tier.filter(|_| applies);
        let is_missing = |source: &&Source| facts.required(source, &rule.routes).is_err();
        let mut explanation = Explanation {
            rule: rule.name.to_string(),
            quota: tier.as_ref().map(|tier| tier.quota.clone()),
            source,
            changed_at: None,
            status: None,
            missing: rule.by.iter().find(is_missing).map(Source::to_string),
        };
        let mut subject = SubjectParts::new();
        let (Some(tier), Ok(())) = (tier, rule.subject(facts, &mut subject)) else {
            return Ok(explanation);
        };

        let subject: Vec<&str> = subject.iter().map(Cow::as_ref).collect();
        let charge = tier.limit.of(&subject[..]).cost(rule.cost(facts));
        let decision = self.0.limiter.peek(charge).await?;
        explanation.status = decision.limits().first().copied();
        if let Some((at, quota)) = &tier.change
            && *at <= decision.decided_at()
        {
            explanation.changed_at = Some(*at);
            explanation.quota = Some(quota.clone());
        }
        Ok(explanation)
    }

    /// Forgets what this caller has spent of the limit `rule`. Other processes may deny them for one more second.
    ///
    /// # Errors
    ///
    /// There is no such limit, the inquiry lacks an attribute that it counts by, or the store failed.
    pub async fn reset(&self, rule: &str, inquiry: &Inquiry) -> Result<(), Error> {
        let rules = self.0.rules.load_full();
        let rule = rules.limit(rule).ok_or_else(|| unknown("limit", rule))?;

        let mut subject = SubjectParts::new();
        rule.subject(&inquiry.under(&rules), &mut subject)
            .map_err(invalid)?;
        let subject: Vec<&str> = subject.iter().map(Cow::as_ref).collect();
        self.0
            .limiter
            .reset(rule.tiers.template.of(&subject[..]))
            .await
    }

    /// The key that this caller sent as `key` under the idempotency rule `rule`, to
    /// [inspect](catraca::Idempotency::inspect) or [forget](catraca::Idempotency::forget).
    ///
    /// # Errors
    ///
    /// There is no such rule, or the inquiry lacks an attribute of its scope.
    pub fn key(&self, rule: &str, inquiry: &Inquiry, key: &str) -> Result<Key, Error> {
        self.key_rule(rule)?
            .key(key, &inquiry.under(&self.0.rules.load()))
            .map_err(invalid)
    }

    /// Gives a key whose outcome is unknown the response that retries will get, because its effect did happen.
    ///
    /// # Errors
    ///
    /// There is no such rule, the key's outcome is not unknown, or the store failed.
    pub async fn resolve(
        &self,
        rule: &str,
        key: &Key,
        response: http::Response<impl AsRef<[u8]>>,
    ) -> Result<(), Error> {
        let rule = self.key_rule(rule)?;
        let stored = replay::store(
            response.status().as_u16(),
            response.headers(),
            response.body().as_ref(),
            &rule.omit_headers,
        );
        self.0
            .idempotency
            .resolve_on(&rule.terms, key, &stored)
            .await
    }

    fn key_rule(&self, name: &str) -> Result<Arc<KeyRule>, Error> {
        self.0
            .rules
            .load()
            .keys
            .iter()
            .find(|rule| *rule.name == *name)
            .cloned()
            .ok_or_else(|| unknown("idempotency rule", name))
    }
}

fn invalid(refusal: Refusal) -> Error {
    Error::Invalid(refusal.to_string())
}

fn unknown(kind: &str, name: &str) -> Error {
    Error::Invalid(format!("the policy has no {kind} called {name:?}"))
}
