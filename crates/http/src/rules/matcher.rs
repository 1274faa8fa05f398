//! Conditions on attributes, and finding the first of many that a request meets.

use std::collections::{HashMap, HashSet};

use ipnet::IpNet;

use super::{Context, Facts, Routes, Source, each, network};
use crate::Refusal;
use crate::policy::{Fault, Within};

#[derive(Debug, Default)]
pub(crate) struct Matcher {
    texts: Vec<(Source, HashSet<String>)>,
    networks: Option<Vec<IpNet>>,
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
                Source::Ip => matcher.networks = Some(each(&values, network).within(&name)?),
                source => matcher.texts.push((source, values.into_iter().collect())),
            }
        }
        Ok(matcher)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.texts.iter().map(|(source, _)| source)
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
        Ok(facts
            .ip()?
            .is_some_and(|ip| networks.iter().any(|network| network.contains(&ip))))
    }
}

/// Indexed by each condition's first attribute, so that ten thousand accounts' overrides cost a request one look-up.
#[derive(Debug, Default)]
pub(crate) struct Matchers {
    all: Vec<Matcher>,
    by_value: Vec<(Source, HashMap<String, Vec<usize>>)>,
    by_network: Vec<usize>,
}

impl Matchers {
    pub fn push(&mut self, matcher: Matcher) {
        let index = self.all.len();
        match matcher.texts.first().filter(|_| matcher.networks.is_none()) {
            None => self.by_network.push(index),
            Some((source, values)) => {
                let place = self
                    .by_value
                    .iter()
                    .position(|(other, _)| other == source)
                    .unwrap_or_else(|| {
                        self.by_value.push((source.clone(), HashMap::new()));
                        self.by_value.len() - 1
                    });
                values.iter().for_each(|value| {
                    self.by_value[place]
                        .1
                        .entry(value.clone())
                        .or_default()
                        .push(index);
                });
            }
        }
        self.all.push(matcher);
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.all.iter().flat_map(Matcher::sources)
    }

    #[inline]
    pub fn first<'a>(
        &self,
        facts: &impl Facts<'a>,
        routes: &Routes,
    ) -> Result<Option<usize>, Refusal> {
        let mut first = self.first_among(&self.by_network, facts, routes)?;
        for (source, indexes) in &self.by_value {
            if let Some(candidates) = facts
                .value(source, routes)?
                .and_then(|value| indexes.get(&*value))
            {
                first = first
                    .into_iter()
                    .chain(self.first_among(candidates, facts, routes)?)
                    .min();
            }
        }
        Ok(first)
    }

    fn first_among<'a>(
        &self,
        candidates: &[usize],
        facts: &impl Facts<'a>,
        routes: &Routes,
    ) -> Result<Option<usize>, Refusal> {
        for &index in candidates {
            if self.all[index].matches(facts, routes)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}
