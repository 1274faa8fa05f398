//! Finding the first of many conditions that a request meets, without trying each.
//!
//! Conditions that name the same attributes share a table, from a hash of those attributes' values to the conditions
//! that allow them. A request costs one look-up in each table, and a test of the few conditions that it finds there.

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use ipnet::IpNet;

use crate::plan::matcher::Matcher;
use crate::plan::route::Routes;
use crate::plan::source::{Facts, Source};
use crate::refusal::Refusal;

/// A condition is entered under each combination of its values. An attribute that would take their number past this is
/// left to the test.
const MAX_COMBINATIONS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Overrides {
    conditions: Vec<Matcher>,
    tables: Vec<Table>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Table {
    sources: Vec<Source>,
    /// The address is one more attribute, cut to this many bits.
    prefix: Option<u8>,
    /// Places in [`Overrides::conditions`], in order.
    by_hash: HashMap<u64, Vec<usize>>,
    all: Vec<usize>,
}

impl Overrides {
    pub fn push(&mut self, condition: Matcher) {
        let networks: Vec<Option<IpNet>> = match &condition.networks {
            Some(networks) => networks.iter().copied().map(Some).collect(),
            None => vec![None],
        };
        let mut sources = Vec::new();
        let mut hashes = vec![0];
        for (source, values) in &condition.texts {
            let so_far = hashes.len() * networks.len();
            if so_far == 1 || values.len() == 1 || so_far * values.len() <= MAX_COMBINATIONS {
                sources.push(source.clone());
                let longer = |hash: u64| values.iter().map(move |value| (hash, value.as_str()));
                let longer = hashes.into_iter().flat_map(longer);
                hashes = longer.map(|pair| self.hasher.hash_one(pair)).collect();
            }
        }

        let place = self.conditions.len();
        for network in networks {
            let prefix = network.map(|network| network.prefix_len());
            let start = network.map(|network| network.network());
            let hashes: Vec<_> = hashes
                .iter()
                .map(|hash| self.hasher.hash_one((hash, start)))
                .collect();
            let table = self.table_for(&sources, prefix);
            for hash in hashes {
                table.by_hash.entry(hash).or_default().push(place);
            }
            if table.all.last() != Some(&place) {
                table.all.push(place);
            }
        }
        self.conditions.push(condition);
    }

    fn table_for(&mut self, sources: &[Source], prefix: Option<u8>) -> &mut Table {
        let fits = |table: &Table| table.sources == sources && table.prefix == prefix;
        let place = self
            .tables
            .iter()
            .position(fits)
            .unwrap_or(self.tables.len());
        if place == self.tables.len() {
            self.tables.push(Table {
                sources: sources.to_vec(),
                prefix,
                by_hash: HashMap::default(),
                all: Vec::new(),
            });
        }
        &mut self.tables[place]
    }

    pub fn all(&self) -> &[Matcher] {
        &self.conditions
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.conditions.iter().flat_map(Matcher::sources)
    }

    /// The place of the first condition that the request meets.
    #[inline]
    pub fn first<'a>(
        &self,
        facts: &impl Facts<'a>,
        routes: &Routes,
    ) -> Result<Option<usize>, Refusal> {
        let mut first = None;
        for table in &self.tables {
            let candidates = match self.hash_for(table, facts, routes) {
                Ok(hash) => hash.and_then(|hash| table.by_hash.get(&hash)),
                // An attribute that cannot be read is a fault only if some condition gets as far as asking for it.
                Err(_) => Some(&table.all),
            };
            for &place in candidates.into_iter().flatten() {
                if first.is_some_and(|first| first < place) {
                    break;
                }
                if self.conditions[place].matches(facts, routes)? {
                    first = Some(place);
                }
            }
        }
        Ok(first)
    }

    /// `None` if the request lacks one of the table's attributes.
    fn hash_for<'a>(
        &self,
        table: &Table,
        facts: &impl Facts<'a>,
        routes: &Routes,
    ) -> Result<Option<u64>, Refusal> {
        let mut hash = 0u64;
        for source in &table.sources {
            let Some(value) = facts.value(source, routes)? else {
                return Ok(None);
            };
            hash = self.hasher.hash_one((hash, &*value));
        }
        let start: Option<IpAddr> = match table.prefix {
            Some(prefix) => match facts.ip()?.and_then(|ip| IpNet::new(ip, prefix).ok()) {
                Some(network) => Some(network.network()),
                None => return Ok(None),
            },
            None => None,
        };
        Ok(Some(self.hasher.hash_one((hash, start))))
    }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;
    use std::net::IpAddr;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{Facts, Matcher, Overrides, Refusal, Routes, Source};
    use crate::caller::Caller;
    use crate::plan::context::Context;

    const NAMES: [&str; 4] = ["account", "environment", "ip", "plan"];

    struct Request(IpAddr, Caller);

    impl<'a> Facts<'a> for &'a Request {
        fn ip(&self) -> Result<Option<IpAddr>, Refusal> {
            Ok(Some(self.0))
        }

        fn caller(&self) -> Option<&'a Caller> {
            Some(&self.1)
        }

        fn value(&self, source: &Source, _: &Routes) -> Result<Option<Cow<'a, str>>, Refusal> {
            Ok(self.1.get(&source.to_string()).map(Cow::from))
        }
    }

    fn address(number: u8) -> IpAddr {
        match number % 2 {
            0 => IpAddr::from([10, 0, 0, number]),
            _ => IpAddr::from([0x2001, 0, 0, 0, 0, 0, 0, number.into()]),
        }
    }

    /// A network's size follows from its number, so that some contain others.
    fn text(name: &str, number: u8) -> String {
        let bits = if address(number).is_ipv4() { 32 } else { 128 };
        match name {
            "ip" => format!("{}/{}", address(number), bits - number % 5),
            _ => number.to_string(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn tables_find_the_condition_that_trying_each_in_turn_does(
            conditions in vec(btree_map(0..4usize, vec(0..24u8, 1..14), 1..5), 1..12),
            requests in vec((0..24u8, 0..24u8, 0..24u8, prop::option::of(0..24u8)), 20),
        ) {
            let routes = Routes::new(None, &[]).ok().unwrap();
            let context = Context { gate: None, attributes: &[], shadow: false, dialect: Default::default(), hooks: None };
            let mut overrides = Overrides::default();
            for condition in &conditions {
                let tests = condition.iter().map(|(name, numbers)| {
                    let name = NAMES[*name];
                    (name.to_owned(), numbers.iter().map(|number| text(name, *number)).collect())
                });
                overrides.push(Matcher::new(tests.collect(), &routes, &context).ok().unwrap());
            }

            for (ip, account, environment, plan) in requests {
                let caller = Caller::new().account(account.to_string()).environment(environment.to_string());
                let request = Request(address(ip), plan.iter().fold(caller, |it, plan| it.plan(plan.to_string())));
                let holds = |(name, numbers): (&usize, &Vec<u8>)| match NAMES[*name] {
                    "ip" => numbers.iter().any(|it| text("ip", *it).parse::<ipnet::IpNet>().unwrap().contains(&request.0)),
                    name => numbers.iter().any(|it| request.1.get(name) == Some(&it.to_string())),
                };
                let wanted = conditions.iter().position(|condition| condition.iter().all(holds));
                prop_assert_eq!(overrides.first(&&request, &routes).unwrap(), wanted);
            }
        }
    }
}
