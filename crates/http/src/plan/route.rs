use crate::head::Head;
use crate::plan::context::each;
use crate::policy::error::{Fault, Within};

const METHODS: [&str; 10] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY",
];

/// A pattern such as `POST /orders/{id}` or `/v1/{*rest}`.
#[derive(Debug)]
pub(crate) struct Route {
    pub method: Option<&'static str>,
    pub pattern: String,
    /// `None` for a path without parameters.
    router: Option<matchit::Router<()>>,
}

impl Route {
    pub fn new(text: &str) -> Result<Self, Fault> {
        let bad = |why: &str| format!("cannot read the route {text:?}: {why}");
        let (method, pattern) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [pattern] | ["*", pattern] => (None, pattern),
            [method, pattern] => {
                let known = METHODS
                    .into_iter()
                    .find(|known| known.eq_ignore_ascii_case(method));
                (
                    Some(known.ok_or_else(|| bad("the method is unknown"))?),
                    pattern,
                )
            }
            _ => return Err(bad("write it like \"POST /orders/{id}\"").into()),
        };
        if !pattern.starts_with('/') || pattern.contains(['?', '#']) {
            return Err(bad("its path must begin with `/` and have no query").into());
        }
        if pattern
            .split('/')
            .any(|segment| segment.starts_with([':', '*']))
            || pattern.ends_with('*')
        {
            return Err(
                bad("write a parameter as `{id}`, and the rest of a path as `{*rest}`").into(),
            );
        }
        let mut router = matchit::Router::new();
        if pattern.matches('{').count() > 16 {
            return Err(bad("it has more than 16 parameters").into());
        }
        router
            .insert(pattern, ())
            .map_err(|error| bad(&error.to_string()))?;
        Ok(Self {
            method,
            pattern: pattern.into(),
            router: pattern.contains(['{', '}']).then_some(router),
        })
    }

    pub fn matches(&self, head: &dyn Head) -> bool {
        let as_get =
            |method| method == "GET" && head.method() == "HEAD" && head.routes_head_to_get();
        self.method
            .is_none_or(|method| method == head.method() || as_get(method))
            && match &self.router {
                None => self.pattern == head.path(),
                Some(router) => router.at(head.path()).is_ok() && !self.yields_to_sibling(head),
            }
    }

    /// `/users/{id}` does not cover `/users/me` where the framework has a route of that name.
    fn yields_to_sibling(&self, head: &dyn Head) -> bool {
        !self.pattern.contains("{*")
            && head.route().is_some_and(|taken| {
                let same_depth = taken.split('/').count() == self.pattern.split('/').count();
                let mut segments = self.pattern.split('/').zip(taken.split('/'));
                same_depth
                    && segments.any(|(ours, theirs)| ours.contains('{') && !theirs.contains('{'))
            })
    }

    fn has_parameter(&self, name: &str) -> bool {
        [format!("{{{name}}}"), format!("{{*{name}}}")]
            .iter()
            .any(|parameter| self.pattern.contains(parameter))
    }
}

/// Where a rule applies.
#[derive(Debug)]
pub(crate) struct Routes {
    /// Empty for every route.
    pub only: Vec<Route>,
    except: Vec<Route>,
}

impl Routes {
    pub fn new(only: Option<&[String]>, except: &[String]) -> Result<Self, Fault> {
        if only.is_some_and(<[_]>::is_empty) {
            return Err("the list is empty: leave it out to cover every route").within("routes");
        }
        let only = each(only.unwrap_or_default(), Route::new).within("routes")?;
        Ok(Self {
            only,
            except: each(except, Route::new).within("except")?,
        })
    }

    pub fn is_any(&self) -> bool {
        self.only.is_empty()
    }

    #[inline]
    pub fn matches(&self, head: &dyn Head) -> bool {
        let any = |routes: &[Route]| routes.iter().any(|route| route.matches(head));
        (self.is_any() || any(&self.only)) && !any(&self.except)
    }

    pub fn all_have_parameter(&self, name: &str) -> bool {
        !self.is_any() && self.only.iter().all(|route| route.has_parameter(name))
    }

    /// The parameter as the handler gets it, so that every spelling of it counts as one.
    pub fn parameter(&self, head: &dyn Head, name: &str) -> Option<String> {
        let router = self
            .only
            .iter()
            .find(|route| route.matches(head))?
            .router
            .as_ref()?;
        let raw = router.at(head.path()).ok()?.params.get(name)?;
        Some(
            percent_encoding::percent_decode_str(raw)
                .decode_utf8_lossy()
                .into_owned(),
        )
    }
}
