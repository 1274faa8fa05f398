//! A condition on a request's attributes.

use std::collections::HashSet;

use crate::plan::context::{Context, each, network};
use crate::plan::networks::Networks;
use crate::plan::route::Routes;
use crate::plan::source::{Facts, Source};
use crate::policy::error::{Fault, Within};
use crate::refusal::Refusal;

#[derive(Debug, Default)]
pub(crate) struct Matcher {
    pub texts: Vec<(Source, HashSet<String>)>,
    pub networks: Option<Networks>,
}

impl Matcher {
    pub fn new(
        tests: Vec<(String, Vec<String>)>,
        routes: &Routes,
        context: &Context<'_>,
    ) -> Result<Self, Fault> {
        if tests.is_empty() {
            return Err("a condition needs at least one attribute".into());
        }
        let mut matcher = Self::default();
        for (name, values) in tests {
            match Source::new(&name, routes, context).within(&name)? {
                Source::Ip => {
                    let networks = each(&values, network).within(&name)?;
                    matcher.networks = Some(Networks::new(networks));
                }
                source => matcher.texts.push((source, values.into_iter().collect())),
            }
        }
        Ok(matcher)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.texts.iter().map(|(source, _)| source)
    }

    /// The values that it allows for `plan`.
    pub fn plans(&self) -> impl Iterator<Item = &String> {
        let is_plan = |source: &Source| matches!(source, Source::Caller(name) if name == "plan");
        let tests = self.texts.iter().filter(move |(source, _)| is_plan(source));
        tests.flat_map(|(_, values)| values)
    }

    /// An attribute that is absent meets no condition.
    pub fn matches<'a>(&self, facts: &impl Facts<'a>, routes: &Routes) -> Result<bool, Refusal> {
        for (source, values) in &self.texts {
            if !facts
                .value(source, routes)?
                .is_some_and(|value| values.contains(&*value))
            {
                return Ok(false);
            }
        }
        let Some(networks) = &self.networks else {
            return Ok(true);
        };
        Ok(facts.ip()?.is_some_and(|ip| networks.contains(ip)))
    }
}
