//! What a verb of balances has found, for people.

use anyhow::Result;
use catraca_http::books::{Entry, Funds, Spend};

use super::Report;
use crate::output::{Output, bar, label, moment, print_json, print_line, print_table};

/// Bars are drawn in so many parts of the largest amount.
const PARTS: i128 = 1000;

pub fn print(report: &Report, output: Output) -> Result<()> {
    match report {
        _ if output.json => print_json(report),
        Report::Transfer { applied: true } => print_line("It is applied."),
        Report::Transfer { applied: false } => {
            print_line("That id was applied before, so nothing has changed.")
        }
        Report::Funds(funds) => print_funds(funds),
        Report::Entries(entries) => print_entries(entries, true),
        Report::Spends(spends) => print_spends(spends),
    }
}

fn print_funds(funds: &Funds) -> Result<()> {
    let available = funds
        .available
        .map_or("unlimited".into(), |it| it.to_string());
    let row = [funds.balance.to_string(), funds.held.to_string(), available];
    print_table(["BALANCE", "HELD", "AVAILABLE"], vec![row])
}

/// Each page is a table of its own.
pub fn print_entries(page: &[Entry], is_first: bool) -> Result<()> {
    let row = |entry: &Entry| {
        [
            entry.cursor.clone(),
            moment(entry.at),
            entry.balance.clone(),
            label(Some(&entry.subject)),
            entry.kind.as_str().into(),
            entry.amount.to_string(),
            entry.id.clone(),
            details(entry),
        ]
    };
    let headings = [
        "CURSOR", "AT", "BALANCE", "SUBJECT", "KIND", "AMOUNT", "ID", "FOR",
    ];
    match page {
        [] if is_first => print_line("The journal has no such entry."),
        [] => Ok(()),
        _ => print_table(headings, page.iter().map(row).collect()),
    }
}

fn details(entry: &Entry) -> String {
    let mut words = Vec::from_iter(entry.price.clone());
    words.extend(
        entry
            .usage
            .iter()
            .flatten()
            .map(|(unit, used)| format!("{used} {unit}")),
    );
    words.extend((entry.estimated == Some(true)).then(|| "estimated".into()));
    words.extend(entry.held.map(|held| format!("held {held}")));
    words.extend(
        entry
            .label
            .iter()
            .flatten()
            .map(|(name, value)| format!("{name}={value}")),
    );
    words.extend(entry.reason.clone());
    words.join(", ")
}

fn print_spends(spends: &[Spend]) -> Result<()> {
    let Some(largest) = spends.first() else {
        return print_line("Nobody was charged.");
    };
    let row = |spend: &Spend| {
        let share = spend.amount.as_micros() * PARTS / largest.amount.as_micros();
        [
            label(Some(&spend.subject)),
            spend.calls.to_string(),
            spend.amount.to_string(),
            bar(share.max(1) as u64, PARTS as u64),
        ]
    };
    print_table(
        ["SUBJECT", "CALLS", "AMOUNT", ""],
        spends.iter().map(row).collect(),
    )
}
