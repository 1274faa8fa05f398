//! The verbs on held keys.

use std::time::Duration;

use anyhow::Result;
use catraca_http::{HeldKey, Key};
use indicatif::{HumanCount, ProgressBar};

use crate::connect::Gate;
use crate::output::{Output, escaped_json, label, moment, print_line};

/// It prints each page as it comes, so it needs no more memory for a large store than for a small one.
pub async fn list(gate: &Gate, output: Output) -> Result<()> {
    // It shows only on a terminal.
    let progress = ProgressBar::new_spinner();
    progress.enable_steady_tick(Duration::from_millis(100));

    let mut examined = 0;
    let mut listed = 0;
    let mut cursor = None;
    loop {
        let page = gate.idempotency().held(cursor.as_deref()).await;
        let page = page.inspect_err(|_| progress.finish_and_clear())?;
        for key in &page.keys {
            progress.suspend(|| print_key(key, listed == 0, output))?;
            listed += 1;
        }

        examined += page.examined;
        progress.set_message(format!(
            "{} cells examined, {listed} keys held",
            HumanCount(examined)
        ));
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }

    progress.finish_and_clear();
    match (output.json, listed) {
        (true, 0) => print_line("[]"),
        (true, _) => print_line("]"),
        (false, 0) => print_line("No key is held."),
        (false, _) => Ok(()),
    }
}

fn print_key(key: &HeldKey, is_first: bool, output: Output) -> Result<()> {
    if output.json {
        let separator = if is_first { '[' } else { ',' };
        let json = escaped_json(&serde_json::to_string(key)?);
        return print_line(&format!("{separator}{json}"));
    }

    if is_first {
        print_line(&format!(
            "{:64}  {:20}  {:>10}  {:7}  LABEL",
            "ID", "CLAIMED", "AGE", "ATTEMPT"
        ))?;
    }
    let age = format!(
        "{:#}",
        jiff::SignedDuration::from_secs(key.age.as_secs() as i64)
    );
    print_line(&format!(
        "{}  {}  {age:>10}  {:<7}  {}",
        key.id,
        moment(key.since),
        key.attempt,
        label(key.label.as_ref())
    ))
}

pub async fn forget(gate: &Gate, id: &str, output: Output) -> Result<()> {
    gate.idempotency().forget_held(&Key::from_id(id)?).await?;
    output.done("The key is forgotten, and a retry will run.")
}

pub async fn resolve(
    gate: &Gate,
    id: &str,
    status: u16,
    body: String,
    output: Output,
) -> Result<()> {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&body).is_ok();
    let media_type = if is_json {
        "application/json"
    } else {
        "text/plain; charset=utf-8"
    };
    let response = http::Response::builder()
        .status(status)
        .header("content-type", media_type)
        .body(body)?;

    gate.resolve_held(&Key::from_id(id)?, response).await?;
    output.done("The key is resolved, and a retry will get that response.")
}
