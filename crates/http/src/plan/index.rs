//! Narrows a policy down to the rules that may cover a path, in one walk down the path whatever the number of rules.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::head::Head;
use crate::plan::route::Route;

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
        self.root.collect(Some(head.path()), &mut found);
        found.extend(self.everywhere.iter().copied());
        found.sort_unstable();
        found.dedup();
        found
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
    fn collect(&self, rest: Option<&str>, found: &mut Entries) {
        let Some(rest) = rest else {
            return found.extend(self.ends.iter().copied());
        };
        found.extend(self.takes_rest.iter().copied());

        let (segment, rest) = match rest.bytes().position(|byte| byte == b'/') {
            Some(slash) => (&rest[..slash], Some(&rest[slash + 1..])),
            None => (rest, None),
        };
        if let Some(branch) = self.by_literal.get(segment) {
            branch.collect(rest, found);
        }
        if let Some(branch) = &self.by_parameter {
            branch.collect(rest, found);
        }
    }
}
