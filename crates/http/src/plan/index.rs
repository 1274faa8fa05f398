//! The rules that cover one request, found in one walk down its path whatever the number of rules.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::head::Head;
use crate::plan::key::KeyRule;
use crate::plan::limit::RateRule;
use crate::plan::route::{Route, Routes};
use crate::plan::rules::Rules;
use crate::plan::size::CapRule;
use crate::policy::limit_rule::Stage;

/// Segments past this depth are not indexed, which bounds the recursion.
const MAX_DEPTH: usize = 32;

/// A rule, by its place among those of its kind in [`Rules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    Exemption(u32),
    Limit(u32),
    Cap(u32),
    Key(u32),
}

/// The rules that cover a request, in the policy's order.
#[derive(Debug, Default)]
pub(crate) struct Plan(SmallVec<[Entry; 4]>);

impl Plan {
    pub fn of(rules: &Rules, head: &dyn Head) -> Self {
        let mut plan = Self(SmallVec::from_slice(&rules.index.everywhere));
        rules.index.root.collect(Some(head.path()), &mut plan);
        plan.0.sort_unstable();
        plan.0.dedup();
        plan.0.retain(|entry| match *entry {
            Entry::Exemption(place) => rules.exempt_routes[place as usize].matches(head),
            Entry::Limit(place) => rules.limits[place as usize].routes.matches(head),
            Entry::Cap(place) => rules.caps[place as usize].routes.matches(head),
            Entry::Key(place) => rules.keys[place as usize].covers(head),
        });
        plan
    }

    pub fn is_exempt(&self) -> bool {
        matches!(self.0.first(), Some(Entry::Exemption(_)))
    }

    pub fn limits<'r>(&self, rules: &'r Rules, stage: Stage) -> impl Iterator<Item = &'r RateRule> {
        let limits = self.0.iter().filter_map(|entry| match entry {
            Entry::Limit(place) => Some(&rules.limits[*place as usize]),
            _ => None,
        });
        limits.filter(move |rule| rule.stage == stage)
    }

    pub fn caps<'r>(&self, rules: &'r Rules) -> impl Iterator<Item = &'r CapRule> {
        self.0.iter().filter_map(|entry| match entry {
            Entry::Cap(place) => Some(&rules.caps[*place as usize]),
            _ => None,
        })
    }

    pub fn keys<'r>(&self, rules: &'r Rules) -> impl Iterator<Item = &'r Arc<KeyRule>> {
        self.0.iter().filter_map(|entry| match entry {
            Entry::Key(place) => Some(&rules.keys[*place as usize]),
            _ => None,
        })
    }
}

/// Narrows a policy down to the rules that may cover a path. Each of those then decides for itself.
#[derive(Debug, Default)]
pub(crate) struct RouteIndex {
    /// The rules that name no route.
    everywhere: Vec<Entry>,
    root: Branch,
}

/// The patterns that begin with the same segments.
#[derive(Debug, Default)]
struct Branch {
    /// Those that end here.
    ends: Vec<Entry>,
    /// Those whose next segment takes the rest of the path.
    takes_rest: Vec<Entry>,
    by_literal: HashMap<Box<str>, Branch>,
    by_parameter: Option<Box<Branch>>,
}

impl RouteIndex {
    pub fn of(rules: &Rules) -> Self {
        let mut index = Self::default();
        for (place, route) in (0..).zip(&rules.exempt_routes) {
            index.root.insert(route, Entry::Exemption(place));
        }
        for (place, rule) in (0..).zip(&rules.limits) {
            index.insert(&rule.routes, Entry::Limit(place));
        }
        for (place, rule) in (0..).zip(&rules.caps) {
            index.insert(&rule.routes, Entry::Cap(place));
        }
        for (place, rule) in (0..).zip(&rules.keys) {
            index.insert(&rule.routes, Entry::Key(place));
        }
        index
    }

    fn insert(&mut self, routes: &Routes, entry: Entry) {
        if routes.is_any() {
            self.everywhere.push(entry);
        }
        for route in &routes.only {
            self.root.insert(route, entry);
        }
    }
}

impl Branch {
    fn insert(&mut self, route: &Route, entry: Entry) {
        let mut branch = self;
        for (depth, segment) in route.pattern.split('/').enumerate() {
            if segment.contains("{*") || depth == MAX_DEPTH {
                return branch.takes_rest.push(entry);
            }
            branch = if segment.contains(['{', '}']) {
                branch.by_parameter.get_or_insert_default()
            } else {
                branch.by_literal.entry(segment.into()).or_default()
            };
        }
        branch.ends.push(entry);
    }

    /// `rest` is the path after this branch's segments, and `None` if it has ended.
    fn collect(&self, rest: Option<&str>, plan: &mut Plan) {
        let Some(rest) = rest else {
            return plan.0.extend_from_slice(&self.ends);
        };
        plan.0.extend_from_slice(&self.takes_rest);
        let (segment, rest) = match rest.split_once('/') {
            Some((segment, rest)) => (segment, Some(rest)),
            None => (rest, None),
        };
        if let Some(branch) = self.by_literal.get(segment) {
            branch.collect(rest, plan);
        }
        if let Some(branch) = &self.by_parameter {
            branch.collect(rest, plan);
        }
    }
}
