//! A size rule, compiled.

use std::sync::Arc;

use crate::plan::attributes::source::Source;
use crate::plan::context::Context;
use crate::plan::routing::route::Routes;
use crate::policy::error::{Fault, Within};
use crate::policy::size_rule::SizeSpec;

#[derive(Debug)]
pub(crate) struct CapRule {
    pub name: Arc<str>,
    pub routes: Routes,
    pub shadow: bool,
    pub max_body: Option<usize>,
    pub max_items: Vec<(Vec<String>, usize)>,
}

impl CapRule {
    pub fn new(name: Arc<str>, spec: &SizeSpec, context: &Context<'_>) -> Result<Self, Fault> {
        if spec.max_body.is_none() && spec.max_items.is_empty() {
            return Err("give `max_body` or `max_items`".into());
        }
        let max_items = spec
            .max_items
            .iter()
            .map(|(field, count)| Ok((Source::field(field).within(field)?, *count)));
        Ok(Self {
            name,
            routes: Routes::new(spec.routes.as_deref(), &spec.except, context.route_case)?,
            shadow: spec.shadow || context.shadow,
            max_body: spec.max_body.map(|bytes| bytes.0),
            max_items: max_items
                .collect::<Result<_, Fault>>()
                .within("max_items")?,
        })
    }

    /// Whether the rule has to read the body. A declared length is trusted, since the server enforces it.
    pub fn reads_body(&self, declared: Option<usize>) -> bool {
        declared.is_none() || !self.max_items.is_empty() && declared != Some(0)
    }
}
