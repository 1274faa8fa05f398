//! The `Verb` trait, and the `Target` that a verb runs against.

use catraca_tower::Catraca;
use catraca_tower::proxy::Outline;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attributes::Attributes;
use super::error::{VerbError, invalid};
use crate::identity::database_keys::DatabaseKeys;

/// The maximum number of items in one admin API response. The admin port shares its memory with live calls.
pub(super) const MAX_ITEMS: usize = 10_000;

pub trait Verb: DeserializeOwned + JsonSchema + Send + 'static {
    /// The verb's path on the admin port, after `/v1/`.
    const NAME: &str;
    /// The verb's result, which serializes to what `--json` prints.
    type Answer: Serialize + JsonSchema;

    /// The caller that the verb applies to, if any.
    fn caller(&self) -> Option<&Attributes> {
        None
    }

    fn run(
        self,
        target: Target<'_>,
    ) -> impl Future<Output = Result<Self::Answer, VerbError>> + Send;
}

/// The resources that a verb runs against. Each is optional, since the CLI opens only what its verb needs.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub gate: Option<&'a Catraca>,
    pub policy: Option<&'a Outline>,
    pub api_keys: Option<&'a DatabaseKeys>,
}

/// The operation succeeded.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Done {
    done: bool,
}

pub const DONE: Done = Done { done: true };

impl<'a> Target<'a> {
    /// Checks the verb's caller against the policy, and then runs the verb.
    pub async fn run<V: Verb>(self, verb: V) -> Result<V::Answer, VerbError> {
        self.check(&verb)?;
        verb.run(self).await
    }

    pub fn check(self, verb: &impl Verb) -> Result<(), VerbError> {
        verb.caller()
            .zip(self.policy)
            .map_or(Ok(()), |(caller, policy)| caller.check(policy))
    }

    pub fn gate(self) -> Result<&'a Catraca, VerbError> {
        self.gate
            .ok_or_else(|| invalid("this command needs a policy"))
    }

    pub fn api_keys(self) -> Result<&'a DatabaseKeys, VerbError> {
        self.api_keys.ok_or_else(|| {
            invalid("this gateway has no API keys in its database: start it with --api-keys")
        })
    }
}
