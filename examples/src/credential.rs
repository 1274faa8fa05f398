//! Credentials describe themselves, so that the examples need no set-up: `Bearer ENV.PLAN.ACCOUNT.KEY`.

use catraca_http::{Caller, Refusal, RequestHead};

pub fn identify(request: &RequestHead<'_>) -> Result<Caller, Refusal> {
    let token = request.bearer_token().unwrap_or_default();
    let is_name = |name: &str| {
        (1..=200).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
    };
    match token.split('.').collect::<Vec<_>>()[..] {
        [
            environment @ ("live" | "test"),
            plan @ ("standard" | "growth" | "enterprise"),
            account,
            key,
        ] if is_name(account) && is_name(key) => Ok(Caller::new()
            .environment(environment)
            .plan(plan)
            .account(account)
            .api_key(token)
            .with("key_name", key)),
        _ => Err(Refusal::new(
            401,
            "invalid_api_key",
            "send Authorization: Bearer ENV.PLAN.ACCOUNT.KEY",
        )),
    }
}

/// The account in its environment, which is who owns business data.
pub fn owner(caller: &Caller) -> String {
    ["environment", "account"]
        .map(|name| caller.get(name).unwrap_or_default())
        .join(".")
}

pub fn is_test(caller: &Caller) -> bool {
    caller.get("environment") == Some("test")
}
