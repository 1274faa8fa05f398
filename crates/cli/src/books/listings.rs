//! Listing the whole journal and all statements on the command line.

use anyhow::Result;
use catraca_gateway::verbs::reports::{Journal, Statements};

use super::tables::{print_entries, print_statements};
use crate::connect::Gate;
use crate::output::Output;
use crate::pages::Printer;
use crate::verbs::WithCsv;

/// The columns of the CSV, which are named as the fields in JSON are.
const ENTRY_COLUMNS: &str = "cursor id at balance subject kind amount held reason price usage estimated label \
    balance_after debt_after expires_at rates paid_from";
const STATEMENT_COLUMNS: &str =
    "subject opening credits allowances refunds debits expired charges closing owed lines";

pub async fn list_journal(gate: &Gate, wanted: WithCsv<Journal>, output: Output) -> Result<()> {
    let mut listing = wanted.verb;
    let mut printer = Printer::new(wanted.csv.then_some(ENTRY_COLUMNS), output);
    loop {
        let page = gate.journal(&listing.query()?).await?;
        let Some(last) = page.last() else {
            return printer.end("The journal has no such entry.");
        };
        printer.print(&page, print_entries)?;
        listing.after = Some(last.cursor.clone());
        listing.limit = listing.limit.map(|it| it - page.len());
    }
}

pub async fn list_statements(
    gate: &Gate,
    wanted: WithCsv<Statements>,
    output: Output,
) -> Result<()> {
    let mut printer = Printer::new(wanted.csv.then_some(STATEMENT_COLUMNS), output);
    let mut query = wanted.verb.query()?;
    loop {
        let page = gate.statements(&query).await?;
        printer.print(&page.statements, print_statements)?;
        match page.next {
            Some(cursor) => query = query.after(&cursor),
            None => return printer.end("No account has an entry or a balance in that period."),
        }
    }
}
