//! Printing a listing page by page, so that a long one needs no more memory than a short one.

use std::io::{Write, stdout};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::output::{Output, end_json_items, escaped_json, print_json_item, print_line};

/// The columns whose amounts may begin with a minus sign.
const SIGNED_COLUMNS: [&str; 4] = ["amount", "balance_after", "opening", "closing"];
/// A spreadsheet treats a cell that begins with one of these characters as a formula.
const FORMULA_SIGNS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Prints the pages of one listing as CSV, as one JSON array, or as tables.
pub struct Printer {
    csv_columns: Option<&'static str>,
    is_json: bool,
    has_printed: bool,
}

impl Printer {
    pub fn new(csv_columns: Option<&'static str>, output: Output) -> Self {
        Self {
            csv_columns,
            is_json: output.json,
            has_printed: false,
        }
    }

    pub fn print<T: Serialize>(
        &mut self,
        page: &[T],
        print_table: fn(&[T]) -> Result<()>,
    ) -> Result<()> {
        if page.is_empty() {
            return Ok(());
        }
        let is_first = !std::mem::replace(&mut self.has_printed, true);
        match self.csv_columns {
            Some(columns) => print_csv(columns, page, is_first),
            None if self.is_json => {
                let mut items = page.iter().enumerate();
                items.try_for_each(|(place, it)| print_json_item(it, is_first && place == 0))
            }
            None => print_table(page),
        }
    }

    /// Finishes the listing. `if_empty` is the message for table output when there was nothing to list.
    pub fn end(self, if_empty: &str) -> Result<()> {
        match self.csv_columns {
            None if self.is_json => end_json_items(!self.has_printed),
            _ if self.has_printed => Ok(()),
            Some(columns) => print_csv::<()>(columns, &[], true),
            None => print_line(if_empty),
        }
    }
}

fn print_csv<T: Serialize>(columns: &str, page: &[T], is_first: bool) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    if is_first {
        csv.write_record(columns.split(' '))?;
    }
    for item in page {
        let fields = serde_json::to_value(item)?;
        csv.write_record(
            columns
                .split(' ')
                .map(|column| cell(column, &fields[column])),
        )?;
    }
    Ok(stdout().write_all(&csv.into_inner()?)?)
}

fn cell(column: &str, value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if !SIGNED_COLUMNS.contains(&column) && text.starts_with(FORMULA_SIGNS) =>
        {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => escaped_json(&other.to_string()),
    }
}
