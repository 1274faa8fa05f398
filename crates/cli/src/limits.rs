//! The verbs on limits.

use anyhow::{Result, ensure};
use catraca_http::{Explanation, Grant, GrantKind, Quota, QuotaSource};

use crate::arguments::{Subject, Term};
use crate::caller::{Attribute, inquiry};
use crate::connect::Gate;
use crate::output::{Output, bar, label, moment, print_json, print_line, print_table};

pub async fn explain(gate: &Gate, caller: &[Attribute], output: Output) -> Result<()> {
    let explanations = gate.explain(&inquiry(caller)).await?;
    let (known, unknown): (Vec<_>, Vec<_>) = explanations
        .into_iter()
        .partition(|it| it.missing.is_none());
    if output.json {
        return print_json(&known);
    }

    let headings = ["RULE", "QUOTA", "SOURCE", "USED", "", "NEXT CALL", "RESETS"];
    print_table(
        headings,
        known.iter().map(explanation_row).collect::<Result<_>>()?,
    )?;
    let may_be_overruled =
        |it: &Explanation| !matches!(it.source, QuotaSource::Grant | QuotaSource::Block);
    if known.iter().any(may_be_overruled) {
        print_line(
            "If the service's `identify` sets this caller's quota, that one holds: this command cannot know it.",
        )?;
    }
    for Explanation { rule, missing, .. } in unknown {
        print_line(&format!(
            "To see {rule}, add {}=VALUE.",
            missing.unwrap_or_default()
        ))?;
    }
    Ok(())
}

fn explanation_row(explanation: &Explanation) -> Result<[String; 7]> {
    let Explanation {
        rule,
        quota,
        source,
        status,
        unit,
        resets_at,
        ..
    } = explanation;
    let unit = unit.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
    let next_call = match status {
        Some(status) if status.is_shadow() => "passes, in shadow".into(),
        _ if *source == QuotaSource::Block => "is blocked".into(),
        Some(status) if !status.retry_after().is_zero() => {
            format!("waits {} s", status.retry_after().as_secs_f64().ceil())
        }
        Some(status) if status.verdict() == catraca_http::Verdict::NeverFits => {
            "can never fit".into()
        }
        _ => "passes".into(),
    };
    Ok([
        rule.clone(),
        quota.as_ref().map_or("off".into(), Quota::to_string),
        serde_json::from_value(serde_json::to_value(source)?)?,
        status
            .map(|it| format!("{} of {}{unit}", it.used(), it.limit()))
            .unwrap_or_default(),
        status
            .map(|it| bar(it.used(), it.limit()))
            .unwrap_or_default(),
        next_call,
        resets_at.map(moment).unwrap_or_default(),
    ])
}

pub async fn reset(gate: &Gate, Subject { rule, caller }: &Subject, output: Output) -> Result<()> {
    gate.reset(rule, &inquiry(caller)).await?;
    output.done(&format!("The usage of {rule} is forgotten."))
}

pub async fn grant(
    gate: &Gate,
    Subject { rule, caller }: &Subject,
    quota: &str,
    term: &Term,
    output: Output,
) -> Result<()> {
    ensure!(
        !quota.trim().starts_with('+'),
        "a grant replaces the quota, and adds nothing to it: give the whole quota, without `+`"
    );
    let quota = match quota.trim().parse() {
        Ok(slots) => Some(Quota::concurrent(slots)),
        Err(_) if quota.trim().eq_ignore_ascii_case("off") => None,
        Err(_) => Some(quota.parse()?),
    };
    check_is_one_subject(gate, rule, caller).await?;
    let grant = gate
        .grant(rule, &inquiry(caller), quota, term.length, &term.reason)
        .await?;
    print_grants(vec![grant], output)
}

pub async fn block(
    gate: &Gate,
    Subject { rule, caller }: &Subject,
    term: &Term,
    output: Output,
) -> Result<()> {
    check_is_one_subject(gate, rule, caller).await?;
    let block = gate
        .block(rule, &inquiry(caller), term.length, &term.reason)
        .await?;
    print_grants(vec![block], output)
}

/// Whoever names a caller does not mean everyone.
async fn check_is_one_subject(gate: &Gate, rule: &str, caller: &[Attribute]) -> Result<()> {
    let of_nobody = gate.explain(&inquiry(&[])).await?;
    let is_for_everyone = of_nobody
        .iter()
        .any(|it| it.rule == rule && it.missing.is_none());
    ensure!(
        caller.is_empty() || !is_for_everyone,
        "{rule} counts all callers together: name another limit, or leave the caller out if you mean everyone"
    );
    Ok(())
}

pub async fn revoke(gate: &Gate, Subject { rule, caller }: &Subject, output: Output) -> Result<()> {
    let was_in_force = gate.revoke(rule, &inquiry(caller)).await?;
    ensure!(
        was_in_force,
        "that subject has no grant or block under {rule}: see `catraca grants`"
    );
    output.done("It is revoked. Every process follows within two seconds.")
}

pub async fn grants(gate: &Gate, output: Output) -> Result<()> {
    print_grants(gate.grants().await?, output)
}

fn print_grants(grants: Vec<Grant>, output: Output) -> Result<()> {
    if output.json {
        return print_json(&grants);
    }
    if grants.is_empty() {
        return print_line("No grant or block is in force.");
    }

    let row = |grant: Grant| {
        let quota = match grant.kind {
            GrantKind::Quota(quota) => quota.to_string(),
            GrantKind::Off => "off".into(),
            _ => "blocked".into(),
        };
        [
            grant.rule,
            label(grant.label.as_ref()),
            quota,
            moment(grant.until),
            grant.reason,
        ]
    };
    print_table(
        ["RULE", "SUBJECT", "QUOTA", "UNTIL", "REASON"],
        grants.into_iter().map(row).collect(),
    )
}
