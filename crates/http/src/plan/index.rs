//! Narrows a policy down to the rules that may cover a path, in one walk down the path whatever the number of rules.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::head::Head;
use crate::plan::pattern::Segment;
use crate::plan::route::Route;
use crate::plan::spelling::{decoded, has_ended, steps};

/// Segments past this depth are not indexed, which bounds the recursion.
const MAX_DEPTH: usize = 32;

/// A rule, by its place among those of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Entry {
    Exemption(u32),
    Limit(u32),
    Size(u32),
    Key(u32),
}

pub(crate) type Entries = SmallVec<[Entry; 4]>;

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
    /// Without `routes`, the rule covers every path.
    pub fn insert(&mut self, routes: &[Route], entry: Entry) {
        if routes.is_empty() {
            self.everywhere.push(entry);
        }
        for route in routes {
            self.root.insert(route, entry);
        }
    }

    /// In the policy's order.
    #[inline]
    pub fn candidates(&self, head: &dyn Head) -> Entries {
        let mut found = Entries::new();
        self.root.collect(head.path(), &mut found);
        add(&self.everywhere, &mut found);
        found.sort_unstable();
        found.dedup();
        found
    }
}

impl Branch {
    fn insert(&mut self, route: &Route, entry: Entry) {
        let mut branch = self;
        for (depth, segment) in route.pattern.segments.iter().enumerate() {
            branch = match segment {
                Segment::Literal(text) if depth < MAX_DEPTH => {
                    branch.by_literal.entry(text.as_str().into()).or_default()
                }
                Segment::Parameter { .. } if depth < MAX_DEPTH => {
                    branch.by_parameter.get_or_insert_default()
                }
                _ => return branch.takes_rest.push(entry),
            };
        }
        branch.ends.push(entry);
    }

    /// `path` is what follows this branch's segments.
    fn collect(&self, path: &str, found: &mut Entries) {
        add(&self.takes_rest, found);
        if has_ended(path) {
            add(&self.ends, found);
        }
        if self.by_literal.is_empty() && self.by_parameter.is_none() {
            return;
        }

        for step in steps(path) {
            if let Some(branch) = self.by_literal.get(&*decoded(step.segment)) {
                branch.collect(step.rest, found);
            }
            if let Some(branch) = &self.by_parameter {
                branch.collect(step.rest, found);
            }
        }
    }
}

#[inline]
fn add(entries: &[Entry], found: &mut Entries) {
    for entry in entries {
        found.push(*entry);
    }
}
