//! The compiled filter that selects the requests for one of a proxy's upstreams.

use crate::plan::attributes::matcher::Matcher;
use crate::plan::attributes::source::Source;
use crate::plan::context::Context;
use crate::plan::routing::route::Routes;
use crate::policy::error::{Fault, Within};
use crate::policy::proxy_options::UpstreamRule;

#[derive(Debug)]
pub(crate) struct UpstreamFilter {
    pub routes: Routes,
    pub when: Option<Matcher>,
}

impl UpstreamFilter {
    pub fn new(rule: &UpstreamRule, context: &Context<'_>) -> Result<Self, Fault> {
        let routes = Routes::new(rule.routes.as_deref(), &rule.except, context.route_case)?;
        let when = rule.when.as_ref().map(|it| &it.0);
        Ok(Self {
            when: Matcher::if_any(when, &routes, context).within("when")?,
            routes,
        })
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.when.iter().flat_map(Matcher::sources)
    }
}
