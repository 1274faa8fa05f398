//! The verbs that inspect and adjust limits.

use catraca_tower::books::Amount;
use catraca_tower::{BalanceExplanation, Error, Explanation, Grant, Quota, Refusal};
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::attributes::{Attributes, Text};
use super::error::{VerbError, invalid};
use super::length::Length;
use super::verb::{DONE, Done, Target, Verb};

#[derive(Args, Debug, Deserialize, JsonSchema)]
pub struct Subject {
    /// The limit's name
    pub rule: String,
    #[command(flatten)]
    #[serde(default)]
    caller: Attributes,
}

#[derive(Args, Debug, Deserialize, JsonSchema)]
struct Term {
    /// How long the grant or block lasts, such as 15m, 12h or 3d
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "for")]
    length: Length,
    /// The reason, shown in listings. It is stored unencrypted, and never shown to the caller
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

/// Shows the current state of each limit and balance for a caller
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[command(
    after_help = "Example:\n  catraca explain account=acme plan=growth ip=203.0.113.9 body.model=large"
)]
pub struct Explain {
    #[command(flatten)]
    #[serde(default)]
    caller: Attributes,
}

#[derive(Debug)]
pub struct Explained {
    pub limits: Vec<Explanation>,
    /// A separate result, so that the CLI can show the limits even if the books cannot be read.
    pub balances: Result<Vec<BalanceExplanation>, Error>,
}

/// A limit, or a balance. A balance has a limit's fields too, as null.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ExplainedRule {
    Limit(Box<Explanation>),
    Balance {
        /// The balance's name.
        rule: String,
        /// The available credit. Null if the overdraft is unlimited.
        available: Option<Amount>,
        /// The prices at which the caller's next call would get 402.
        refused_prices: Vec<String>,
        #[serde(flatten)]
        of_a_limit: NoLimit,
    },
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct NoLimit {
    limit: (),
    used: (),
    remaining: (),
    quota: (),
    source: (),
    missing: (),
    unit: (),
    resets_at: (),
}

impl Explain {
    pub async fn read(&self, target: Target<'_>) -> Result<Explained, VerbError> {
        let (gate, inquiry) = (target.gate()?, self.caller.to_inquiry());
        Ok(Explained {
            limits: gate.explain(&inquiry).await?,
            balances: gate.explain_balances(&inquiry).await,
        })
    }
}

impl Explained {
    /// The explained rules, except those that count by an attribute that was not given.
    pub fn rules(&self) -> Vec<ExplainedRule> {
        let limits = self.limits.iter().filter(|it| it.missing.is_none());
        let balances = self.balances.iter().flatten().filter_map(|it| {
            Some(ExplainedRule::Balance {
                rule: it.rule.clone(),
                available: it.funds?.available,
                refused_prices: it.refused_prices.clone(),
                of_a_limit: NoLimit::default(),
            })
        });
        limits
            .map(|it| ExplainedRule::Limit(Box::new(it.clone())))
            .chain(balances)
            .collect()
    }
}

impl Verb for Explain {
    const NAME: &str = "explain";
    type Answer = Vec<ExplainedRule>;

    fn caller(&self) -> Option<&Attributes> {
        Some(&self.caller)
    }

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        let explained = self.read(target).await?;
        let rules = explained.rules();
        explained.balances?;
        Ok(rules)
    }
}

/// Resets a subject's usage of a limit
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[command(after_help = "Example:\n  catraca reset login ip=203.0.113.9 body.email=a@example.com")]
pub struct Reset {
    #[command(flatten)]
    #[serde(flatten)]
    pub subject: Subject,
}

impl Verb for Reset {
    const NAME: &str = "reset";
    type Answer = Done;

    fn caller(&self) -> Option<&Attributes> {
        Some(&self.subject.caller)
    }

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        target
            .gate()?
            .reset(&self.subject.rule, &self.subject.caller.to_inquiry())
            .await?;
        Ok(DONE)
    }
}

/// Temporarily gives a subject a different quota
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[command(
    after_help = "Example:\n  catraca grant api account=acme --quota 600/1m --for 3d --reason 'ticket 4711'"
)]
pub struct GrantQuota {
    #[command(flatten)]
    #[serde(flatten)]
    subject: Subject,
    /// The new quota: a rate such as 600/1m, a bare number for a concurrency limit, or off
    #[arg(long)]
    #[serde(deserialize_with = "as_text")]
    #[schemars(with = "Text")]
    quota: String,
    #[command(flatten)]
    #[serde(flatten)]
    term: Term,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Text::deserialize(deserializer).map(Into::into)
}

impl Verb for GrantQuota {
    const NAME: &str = "grant";
    type Answer = Vec<Grant>;

    fn caller(&self) -> Option<&Attributes> {
        Some(&self.subject.caller)
    }

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        let Self {
            subject,
            quota,
            term,
        } = self;
        let quota = match quota.trim() {
            text if text.starts_with('+') => {
                return Err(invalid(
                    "a grant replaces the quota, and adds nothing to it: give the whole quota, without `+`",
                ));
            }
            text if text.eq_ignore_ascii_case("off") => None,
            text => Some(
                text.parse()
                    .map(Quota::concurrent)
                    .or_else(|_| text.parse())?,
            ),
        };
        let inquiry = subject.caller.to_inquiry();
        Ok(vec![
            target
                .gate()?
                .grant(&subject.rule, &inquiry, quota, term.length.0, &term.reason)
                .await?,
        ])
    }
}

/// Temporarily blocks a subject
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[command(after_help = "Example:\n  catraca block api account=spammer --for 1h --reason abuse")]
pub struct Block {
    #[command(flatten)]
    #[serde(flatten)]
    subject: Subject,
    #[command(flatten)]
    #[serde(flatten)]
    term: Term,
}

impl Verb for Block {
    const NAME: &str = "block";
    type Answer = Vec<Grant>;

    fn caller(&self) -> Option<&Attributes> {
        Some(&self.subject.caller)
    }

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        let Self { subject, term } = self;
        let inquiry = subject.caller.to_inquiry();
        Ok(vec![
            target
                .gate()?
                .block(&subject.rule, &inquiry, term.length.0, &term.reason)
                .await?,
        ])
    }
}

/// Ends a subject's grant or block
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[command(after_help = "Example:\n  catraca revoke api account=spammer")]
pub struct Revoke {
    #[command(flatten)]
    #[serde(flatten)]
    subject: Subject,
}

impl Verb for Revoke {
    const NAME: &str = "revoke";
    type Answer = Done;

    fn caller(&self) -> Option<&Attributes> {
        Some(&self.subject.caller)
    }

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        let Subject { rule, caller } = self.subject;
        if target.gate()?.revoke(&rule, &caller.to_inquiry()).await? {
            return Ok(DONE);
        }
        let cause =
            format!("that subject has no grant or block under {rule}: see `catraca grants`");
        Err(Refusal::new(400, "not_in_force", cause).into())
    }
}

/// Lists the active grants and blocks
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grants {}

impl Verb for Grants {
    const NAME: &str = "grants";
    type Answer = Vec<Grant>;

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        Ok(target.gate()?.grants().await?)
    }
}

/// Charges a cost against a manual limit
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Charge {
    #[serde(flatten)]
    subject: Subject,
    /// How many units to spend
    cost: u64,
}

impl Verb for Charge {
    const NAME: &str = "charge";
    type Answer = Done;

    fn caller(&self) -> Option<&Attributes> {
        Some(&self.subject.caller)
    }

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        target
            .gate()?
            .charge(
                &self.subject.rule,
                self.subject.caller.to_inquiry(),
                self.cost,
            )
            .await?;
        Ok(DONE)
    }
}
