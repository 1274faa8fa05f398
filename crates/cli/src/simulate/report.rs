//! The simulation's report: which subjects each limit refused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use catraca_gateway::verbs::wording::label;
use catraca_http::simulation::Played;
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::output::{Output, bar, print_error, print_json, print_line, print_table};

const TOP: usize = 10;

type Subject = BTreeMap<String, String>;

pub struct Report {
    pub requests: u64,
    pub skipped: u64,
    refused: u64,
    /// The rule names, in the policy's order.
    names: Vec<String>,
    rules: HashMap<String, Tally>,
}

#[derive(Default)]
struct Tally {
    asked: u64,
    refused: u64,
    by_subject: HashMap<Subject, u64>,
}

impl Report {
    pub fn new(names: Vec<String>) -> Self {
        Self {
            requests: 0,
            skipped: 0,
            refused: 0,
            rules: names
                .iter()
                .map(|it| (it.clone(), Tally::default()))
                .collect(),
            names,
        }
    }

    pub fn add(&mut self, played: &Played) {
        self.requests += 1;
        self.refused += u64::from(played.is_refused());
        for name in played.rules() {
            self.rules
                .get_mut(name)
                .into_iter()
                .for_each(|it| it.asked += 1);
        }
        for (name, subject) in played.refusals() {
            if let Some(tally) = self.rules.get_mut(name) {
                tally.refused += 1;
                *tally.by_subject.entry(subject.clone()).or_default() += 1;
            }
        }
    }

    pub fn print(&self, output: Output) -> Result<()> {
        let idle = self.in_order().filter(|(_, tally)| tally.asked == 0);
        let idle: Vec<&str> = idle.map(|(name, _)| name).collect();
        if !idle.is_empty() {
            let names = idle.join(", ");
            print_error(&format!(
                "warning: no request has met {names}: the log may lack their routes or attributes"
            ));
        }

        if output.json {
            return print_json(&self.to_json());
        }
        let (refused, requests) = (HumanCount(self.refused), HumanCount(self.requests));
        print_line(&format!(
            "{refused} of {requests} requests would have been refused."
        ))?;
        print_line("")?;
        print_table(["RULE", "REFUSED", "", "SUBJECT"], self.rows())
    }

    fn in_order(&self) -> impl Iterator<Item = (&str, &Tally)> {
        self.names.iter().map(|name| (&**name, &self.rules[name]))
    }

    fn to_json(&self) -> Value {
        let rules = self.in_order().map(|(name, tally)| {
            let top = tally.top().into_iter();
            let top =
                top.map(|(subject, refused)| json!({ "subject": subject, "refused": refused }));
            json!({ "rule": name, "refused": tally.refused, "top": top.collect::<Value>() })
        });
        json!({
            "requests": self.requests,
            "refused": self.refused,
            "skipped": self.skipped,
            "rules": rules.collect::<Value>(),
        })
    }

    /// The table's rows. A rule's bar shows the share of its requests that it refused. A subject's bar shows that
    /// subject's share of the rule's refusals.
    fn rows(&self) -> Vec<[String; 4]> {
        let mut rows = Vec::new();
        for (name, tally) in self.in_order() {
            let count = format!(
                "{} of {}",
                HumanCount(tally.refused),
                HumanCount(tally.asked)
            );
            rows.push([
                name.into(),
                count,
                bar(tally.refused, tally.asked.max(1)),
                String::new(),
            ]);
            for (subject, refused) in tally.top().into_iter().filter(|(it, _)| !it.is_empty()) {
                let count = HumanCount(refused).to_string();
                rows.push([
                    String::new(),
                    count,
                    bar(refused, tally.refused),
                    label(Some(subject)),
                ]);
            }
        }
        rows
    }
}

impl Tally {
    fn top(&self) -> Vec<(&Subject, u64)> {
        let mut all: Vec<_> = self
            .by_subject
            .iter()
            .map(|(it, count)| (it, *count))
            .collect();
        all.sort_unstable_by_key(|(subject, count)| (Reverse(*count), *subject));
        all.truncate(TOP);
        all
    }
}
