//! Printing API keys.

use anyhow::Result;
use catraca_gateway::verbs::api_keys::ListKeys;
use catraca_gateway::verbs::verb::Target;
use catraca_gateway::verbs::wording::{label, state_of};
use catraca_gateway::{ApiKey, IssuedApiKey};
use catraca_http::{Clock, SystemClock};

use crate::output::{Output, moment, print_error, print_line, print_table};
use crate::pages::Printer;

/// Prints only the secret on stdout, so that a script can capture it. The key's id goes to stderr.
pub fn print_secret(issued: IssuedApiKey) -> Result<()> {
    print_line(&issued.key)?;
    print_error(&format!(
        "The key's id is {}. Its secret cannot be shown again.",
        issued.details.id
    ));
    Ok(())
}

pub async fn list(target: Target<'_>, mut verb: ListKeys, output: Output) -> Result<()> {
    let mut printer = Printer::new(None, output);
    loop {
        let page = target.run(verb.clone()).await?;
        let Some(last) = page.last() else {
            return printer.end("There is no such API key.");
        };
        printer.print(&page, print_keys)?;
        verb.after = Some(last.id.clone());
        verb.limit = verb.limit.map(|it| it - page.len());
    }
}

fn print_keys(page: &[ApiKey]) -> Result<()> {
    let now = SystemClock.now();
    let row = |key: &ApiKey| {
        [
            key.id.clone(),
            key.name.clone().unwrap_or_default(),
            key.hint.clone(),
            state_of(key, now).into(),
            moment(key.created_at),
            key.expires_at.map_or("never".into(), moment),
            label(Some(&key.caller)),
        ]
    };
    print_table(
        [
            "ID", "NAME", "ENDS IN", "STATE", "CREATED", "EXPIRES", "CALLER",
        ],
        page.iter().map(row).collect(),
    )
}
