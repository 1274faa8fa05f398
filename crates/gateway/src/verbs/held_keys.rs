//! The verbs for held keys: idempotency keys whose outcome is unknown.

use catraca_tower::{HeldKey, Key};
use clap::Args;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{VerbError, invalid};
use super::verb::{DONE, Done, MAX_ITEMS, Target, Verb};

/// Lists the idempotency keys whose outcome is unknown
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Held {}

impl Verb for Held {
    const NAME: &str = "held";
    type Answer = Vec<HeldKey>;

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        let (mut keys, mut cursor) = (Vec::new(), None);
        loop {
            let page = target.gate()?.idempotency().held(cursor.as_deref()).await?;
            keys.extend(page.keys);
            cursor = page.next;
            if cursor.is_none() || keys.len() >= MAX_ITEMS {
                keys.truncate(MAX_ITEMS);
                return Ok(keys);
            }
        }
    }
}

/// Declares that a held key's request had no effect, so that a retry runs
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    /// The key's id, as `held` lists it
    id: String,
}

impl Verb for Forget {
    const NAME: &str = "forget";
    type Answer = Done;

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        target
            .gate()?
            .idempotency()
            .forget_held(&Key::from_id(&self.id)?)
            .await?;
        Ok(DONE)
    }
}

/// Declares that a held key's request took effect, and sets the response that a retry gets
#[derive(Args, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[command(after_help = "Example:\n  catraca resolve ID --status 201 --body '{\"id\":\"ch_1\"}'")]
pub struct Resolve {
    /// The key's id, as `held` lists it
    id: String,
    /// The response's status
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(200..600))]
    #[schemars(range(min = 200, max = 599))]
    status: u16,
    /// The response's body. Valid JSON is sent as application/json
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: String,
}

impl Verb for Resolve {
    const NAME: &str = "resolve";
    type Answer = Done;

    async fn run(self, target: Target<'_>) -> Result<Self::Answer, VerbError> {
        if !(200..600).contains(&self.status) {
            return Err(invalid("a status is from 200 to 599"));
        }
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&self.body).is_ok();
        let media_type = if is_json {
            "application/json"
        } else {
            "text/plain; charset=utf-8"
        };
        let response = http::Response::builder()
            .status(self.status)
            .header("content-type", media_type);
        let response = response.body(self.body).map_err(invalid)?;
        target
            .gate()?
            .resolve_held(&Key::from_id(&self.id)?, response)
            .await?;
        Ok(DONE)
    }
}
