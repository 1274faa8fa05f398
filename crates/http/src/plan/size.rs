use std::sync::Arc;

use bytes::Bytes;

use crate::plan::context::Context;
use crate::plan::route::Routes;
use crate::plan::source::Source;
use crate::policy::error::{Fault, Within};
use crate::policy::size_rule::SizeSpec;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::too_large;
use crate::request::json;

#[derive(Debug)]
pub(crate) struct CapRule {
    pub name: Arc<str>,
    pub routes: Routes,
    pub shadow: bool,
    pub max_body: Option<usize>,
    max_items: Vec<(Vec<String>, usize)>,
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
            routes: Routes::new(spec.routes.as_deref(), &spec.except)?,
            shadow: spec.shadow || context.shadow,
            max_body: spec.max_body.map(|bytes| bytes.0),
            max_items: max_items
                .collect::<Result<_, Fault>>()
                .within("max_items")?,
        })
    }

    /// A declared length is believed, since the server holds the client to it.
    pub fn reads_body(&self, declared: Option<usize>) -> bool {
        declared.is_none() || !self.max_items.is_empty() && declared != Some(0)
    }

    pub fn check(
        &self,
        declared: Option<usize>,
        body: Option<&Result<Bytes, Refusal>>,
    ) -> Result<(), Refusal> {
        let body = body
            .map(|body| body.as_ref().map_err(Refusal::clone))
            .transpose()?;
        if let Some(limit) = self
            .max_body
            .filter(|limit| body.map(Bytes::len).or(declared).unwrap_or(0) > *limit)
        {
            return Err(too_large(limit));
        }
        let Some(body) = body.filter(|body| !body.is_empty()) else {
            return Ok(());
        };
        for (path, most) in &self.max_items {
            let count = json::length(body, path)
                .map_err(|why| Source::Body(path.clone()).unreadable(why))?;
            if count > *most {
                let message = format!(
                    "`{}` has {count} items, and the most is {most}",
                    path.join(".")
                );
                return Err(Refusal::of(RefusalKind::NeverFits, message));
            }
        }
        Ok(())
    }
}
