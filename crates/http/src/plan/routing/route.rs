//! The routes on which a rule applies. A rule covers every request that may reach its route's handler. An
//! exemption or an exception covers only the requests that certainly reach it.

use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::head::{Head, opens_websocket_over_http2};
use crate::plan::context::each;
use crate::plan::routing::foreign::{WRITE_PARAMETERS, respelled};
use crate::plan::routing::index::RouteIndex;
use crate::plan::routing::pattern::{Pattern, Segment};
use crate::plan::routing::spelling::{Case, decoded, without_extension, without_parameters};
use crate::policy::error::{Fault, Within};
use crate::stray::INVISIBLE;

pub(crate) const METHODS: [&str; 10] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY",
];

/// A method and a path, such as `POST /orders/{id}` or `/v1/{*rest}`.
#[derive(Debug)]
pub(crate) struct Route {
    /// The route as it is written in the policy.
    text: Box<str>,
    pub method: Option<&'static str>,
    pub pattern: Pattern,
    /// Matches the path in three spellings: as it is written, as a client sends it, and as actix compares it.
    exact: matchit::Router<()>,
}

impl Route {
    pub fn new(text: &str) -> Result<Self, Fault> {
        Self::read(text).map_err(|why| format!("cannot read the route {text:?}: {why}").into())
    }

    /// The route that matches every request.
    pub fn everything() -> Self {
        Self::read("/{*rest}").expect("the route is valid")
    }

    fn read(text: &str) -> Result<Self, String> {
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] | ["*", path] => (None, path),
            [method, path] => {
                let known = METHODS
                    .into_iter()
                    .find(|known| known.eq_ignore_ascii_case(method));
                (Some(known.ok_or("the method is unknown")?), path)
            }
            _ => return Err("write it like \"POST /orders/{id}\"".into()),
        };

        let path = respelled(path);
        if !path.starts_with('/') || path.contains(['?', '#']) {
            return Err("its path must begin with `/` and have no query".into());
        }
        if path.ends_with('*') || path.split('/').any(|it| it.starts_with([':', '*'])) {
            return Err(WRITE_PARAMETERS.into());
        }
        if path.contains(",/") {
            return Err("give each route as an item of its own".into());
        }
        if let Some(invisible) = path
            .chars()
            .find(|it| it.is_control() || INVISIBLE.contains(it))
        {
            return Err(format!("it has the invisible character {invisible:?}"));
        }
        if path.matches('{').count() > 16 {
            return Err("it has more than 16 parameters".into());
        }

        let mut exact = matchit::Router::new();
        exact
            .insert(&*path, ())
            .map_err(|error| error.to_string())?;
        // These inserts fail, harmlessly, when the spelling is the same as the first.
        let _ = exact.insert(utf8_percent_encode(&path, CONTROLS).to_string(), ());
        if !decoded(&path).is_ascii() {
            let _ = exact.insert(decoded(&path), ());
        }

        Ok(Self {
            text: text.into(),
            method,
            pattern: Pattern::new(&path)?,
            exact,
        })
    }

    /// Whether the request may reach this route's handler.
    pub fn may_match(&self, head: &dyn Head) -> bool {
        self.may_have_method_of(head) && self.has_path_of(head)
    }

    /// Whether this route matches every request that `other` matches.
    pub fn includes(&self, other: &Self) -> bool {
        self.method.is_none_or(|it| other.method == Some(it))
            && self.pattern.includes(&other.pattern)
    }

    /// `false` only if no request is on both routes.
    fn may_overlap(&self, other: &Self) -> bool {
        let as_routed = |method| if method == "HEAD" { "GET" } else { method };
        let methods = self.method.zip(other.method);
        methods.is_none_or(|(own, theirs)| as_routed(own) == as_routed(theirs))
            && self.pattern.may_overlap(&other.pattern)
    }

    /// Whether the request may reach this route's handler behind a router that ignores case, `;` parameters or
    /// an added extension.
    fn loosely_matches(&self, head: &dyn Head) -> bool {
        let path = without_parameters(head.path());
        let mut readings = [Some(&*path), without_extension(&path)]
            .into_iter()
            .flatten();
        self.may_have_method_of(head) && readings.any(|it| self.pattern.covers(it, Case::Any))
    }

    fn may_have_method_of(&self, head: &dyn Head) -> bool {
        self.has_method_of(head) || self.method == Some("GET") && opens_websocket_over_http2(head)
    }

    /// Whether the request certainly reaches this route's handler, however its slashes are interpreted.
    pub fn surely_matches(&self, head: &dyn Head) -> bool {
        let path = head.path();
        let is_exact = |path: &str| self.exact.at(path).is_ok();
        let rest_is_only_slashes = || self.pattern.has_no_rest_in(path.trim_end_matches('/'));
        let has_empty_parameter = || path.contains("//") && !is_exact(&path.replace("//", "/"));
        is_exact(path)
            && self.has_method_of(head)
            && self.has_path_of(head)
            && !rest_is_only_slashes()
            && !has_empty_parameter()
    }

    fn has_path_of(&self, head: &dyn Head) -> bool {
        self.pattern.covers(head.path(), Case::Exact) && !self.yields_to_sibling(head)
    }

    fn has_method_of(&self, head: &dyn Head) -> bool {
        let as_get =
            |method| method == "GET" && head.method() == "HEAD" && head.routes_head_to_get();
        self.method
            .is_none_or(|method| method == head.method() || as_get(method))
    }

    /// Whether the framework has sent the request to a sibling route. If the framework has such routes,
    /// `/users/{id}` does not cover `/users/me`, and `/users/{*rest}` does not cover `/users`.
    fn yields_to_sibling(&self, head: &dyn Head) -> bool {
        let ours = &self.pattern.segments;
        if matches!(ours.last(), Some(Segment::Rest { .. })) {
            return self.pattern.has_no_rest_in(head.path())
                && head.route().is_some_and(|taken| !taken.contains('*'));
        }

        let is_parameter = |segment: &Segment| matches!(segment, Segment::Parameter { .. });
        // An inner layer that drops slashes may send the request to a different route than the framework reports.
        if !ours.iter().any(is_parameter) || head.path().contains("//") {
            return false;
        }
        head.route().is_some_and(|taken| {
            let theirs = || taken.split('/').filter(|it| !it.is_empty());
            let mut pairs = ours.iter().zip(theirs());
            theirs().count() == ours.len()
                && pairs.any(|(ours, theirs)| is_parameter(ours) && !theirs.contains('{'))
        })
    }
}

/// Routes in the policy's order. A request is tested only against those that the index finds for its path.
#[derive(Debug)]
pub(crate) struct RouteList {
    routes: Vec<Route>,
    places: RouteIndex<usize>,
}

impl RouteList {
    pub fn new(texts: &[String], case: Case) -> Result<Self, Fault> {
        let routes = each(texts, Route::new)?;
        let mut places = RouteIndex::new(case);
        for (place, route) in routes.iter().enumerate() {
            places.insert(&route.pattern, place);
        }
        Ok(Self { routes, places })
    }

    /// Whether one of these routes matches every request that `route` matches.
    pub fn includes(&self, route: &Route) -> bool {
        self.routes.iter().any(|own| own.includes(route))
    }

    #[inline]
    pub fn surely_covers(&self, head: &dyn Head) -> bool {
        self.first(head, Route::surely_matches).is_some()
    }

    #[inline]
    fn first(&self, head: &dyn Head, test: fn(&Route, &dyn Head) -> bool) -> Option<&Route> {
        if self.routes.is_empty() {
            return None;
        }
        let places = self.places.candidates(head).into_iter();
        places
            .map(|place| &self.routes[place])
            .find(|route| test(route, head))
    }
}

/// Where a rule applies.
#[derive(Debug)]
pub(crate) struct Routes {
    /// Empty if the rule covers every route.
    only: RouteList,
    except: RouteList,
    /// With `Case::Any`, the routes in `only` also match loosely.
    case: Case,
}

impl Routes {
    pub fn new(only: Option<&[String]>, except: &[String], case: Case) -> Result<Self, Fault> {
        if only.is_some_and(<[_]>::is_empty) {
            return Err("the list is empty: leave it out to cover every route").within("routes");
        }
        Ok(Self {
            only: RouteList::new(only.unwrap_or_default(), case).within("routes")?,
            except: RouteList::new(except, Case::Exact).within("except")?,
            case,
        })
    }

    /// The routes that the rule lists. Empty if it covers every route.
    pub fn named(&self) -> &[Route] {
        &self.only.routes
    }

    pub fn is_any(&self) -> bool {
        self.named().is_empty()
    }

    /// Whether these routes cover every request on `route`.
    pub fn include(&self, route: &Route) -> bool {
        (self.is_any() || self.only.includes(route))
            && !self.except.routes.iter().any(|it| it.may_overlap(route))
    }

    /// `false` only if these routes cover no request on `route`.
    pub fn may_overlap(&self, route: &Route) -> bool {
        (self.is_any() || self.named().iter().any(|own| own.may_overlap(route)))
            && !self.except.includes(route)
    }

    /// Adds `entry` to `index` for every path that these routes may match.
    pub fn enter<T: Copy + Ord>(&self, index: &mut RouteIndex<T>, entry: T) {
        if self.is_any() {
            index.insert_everywhere(entry);
        }
        for route in self.named() {
            index.insert(&route.pattern, entry);
        }
    }

    #[inline]
    pub fn matches(&self, head: &dyn Head) -> bool {
        (self.is_any() || self.first(head).is_some()) && !self.except.surely_covers(head)
    }

    /// Whether one of the listed routes covers the request without loose matching.
    pub fn names_exactly(&self, head: &dyn Head) -> bool {
        self.only.first(head, Route::may_match).is_some()
    }

    /// The number of literal segments in the route that covers the request.
    pub fn literals_for(&self, head: &dyn Head) -> usize {
        let segments = self
            .first(head)
            .into_iter()
            .flat_map(|it| &it.pattern.segments);
        segments
            .filter(|it| matches!(it, Segment::Literal(_)))
            .count()
    }

    /// The first listed route that covers the request. An exact match is preferred to a loose one.
    #[inline]
    fn first(&self, head: &dyn Head) -> Option<&Route> {
        match self.only.first(head, Route::may_match) {
            None if self.case == Case::Any => self.only.first(head, Route::loosely_matches),
            exact => exact,
        }
    }

    pub fn all_have_parameter(&self, name: &str) -> bool {
        let has_it = |route: &Route| route.pattern.has_parameter(name);
        !self.is_any() && self.named().iter().all(has_it)
    }

    pub fn has_text(&self, text: &str) -> bool {
        self.named().iter().any(|route| *route.text == *text)
    }

    /// The policy's text for the first route that covers the request.
    pub fn text_for(&self, head: &dyn Head) -> Option<&str> {
        Some(&self.first(head)?.text)
    }

    pub fn parameter(&self, head: &dyn Head, name: &str) -> Option<String> {
        let pattern = &self.first(head)?.pattern;
        if self.case == Case::Exact {
            return pattern.parameter(head.path(), Case::Exact, name);
        }
        let path = without_parameters(head.path());
        let mut readings = [Some(&*path), without_extension(&path)]
            .into_iter()
            .flatten();
        readings.find_map(|it| pattern.parameter(it, Case::Any, name))
    }
}

#[cfg(test)]
mod tests {
    use super::RouteList;
    use crate::snapshot::Snapshot;

    #[test]
    fn request_meets_one_route_of_two_thousand() {
        let texts: Vec<_> = (0..2000).map(|it| format!("/v1/kind{it}/{{id}}")).collect();
        let list = RouteList::new(&texts, super::Case::Exact).unwrap();
        let head = Snapshot::new("GET", "/v1/kind1999/7", None, None);
        assert_eq!(list.places.candidates(&head)[..], [1999]);
    }
}
