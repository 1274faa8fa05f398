//! Holding a request's body to its size rules.

use bytes::Bytes;
use catraca::EventKind;

use crate::framework::Framework;
use crate::head::Head;
use crate::plan::size::CapRule;
use crate::plan::source::Source;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body::too_large;
use crate::request::fields::Fields;
use crate::stages::state::RequestState;

impl<F: Framework> RequestState<F> {
    pub fn check_sizes(&self, head: &dyn Head, declared: Option<usize>) -> Result<(), Refusal> {
        for rule in self.plan.sizes(&self.rules) {
            match self.check_size(rule, head, declared) {
                Ok(()) => {}
                Err(_) if rule.shadow => self.report(EventKind::ShadowDenied, Some(&rule.name)),
                Err(refusal) => return Err(refusal.by_rule(&rule.name)),
            }
        }
        Ok(())
    }

    fn check_size(
        &self,
        rule: &CapRule,
        head: &dyn Head,
        declared: Option<usize>,
    ) -> Result<(), Refusal> {
        let mut body = &Bytes::new();
        let mut length = declared.unwrap_or(0);
        if rule.reads_body(declared) {
            body = self.facts.body()?;
            length = body.len();
        }
        if let Some(limit) = rule.max_body.filter(|limit| length > *limit) {
            return Err(too_large(limit));
        }
        if body.is_empty() {
            return Ok(());
        }

        for (path, most) in &rule.max_items {
            let unreadable = |why: &str| Source::Body(path.clone()).unreadable(why);
            let fields = Fields::of(head, body).map_err(|why| unreadable(&why))?;
            let count = fields.length(path).map_err(unreadable)?;
            if count > *most {
                let field = path.join(".");
                let message = format!("`{field}` has {count} items, and the most is {most}");
                return Err(Refusal::of(RefusalKind::NeverFits, message));
            }
        }
        Ok(())
    }
}
