//! What a valid policy says that its author probably does not mean.

use std::fmt;

use catraca::__private::have_one_period;

use crate::policy::document::Policy;
use crate::policy::error::{Fault, PolicyError};
use crate::policy::limit_rule::LimitSpec;

/// Something in a valid policy that may not do what it seems to. It displays with its line and field.
#[derive(Clone)]
pub struct PolicyWarning(PolicyError);

impl PolicyWarning {
    /// The line in the file, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line()
    }

    /// The field's dotted path, such as `limit.api.plans.trial`.
    pub fn field(&self) -> Option<&str> {
        self.0.field()
    }
}

impl fmt::Display for PolicyWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for PolicyWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// Finding a line reads the whole file, and nobody reads more.
const MAX_WARNINGS: usize = 100;

impl Policy {
    /// What `catraca check` warns of: the first 100.
    ///
    /// ```
    /// use catraca_http::Policy;
    ///
    /// let policy: Policy = "limit.api = { by = [], quota = '9/month', plans = { trial = '5/day' } }".parse()?;
    /// assert_eq!(policy.warnings()[0].field(), Some("limit.api.plans.trial"));
    /// # Ok::<(), catraca_http::PolicyError>(())
    /// ```
    pub fn warnings(&self) -> Vec<PolicyWarning> {
        let mut doubts = Vec::new();
        for (name, spec) in &self.spec.limit.0 {
            let of_limit = plans_of_other_periods(spec);
            doubts.extend(of_limit.map(|it| it.within(name).within("limit")));
        }
        let first = doubts.into_iter().take(MAX_WARNINGS);
        first.map(|it| PolicyWarning(self.locate(it))).collect()
    }
}

fn plans_of_other_periods(spec: &LimitSpec) -> impl Iterator<Item = Fault> {
    let plans = spec.plans.iter();
    let plans = plans.filter_map(|(plan, quota)| Some((plan, quota.0.as_ref()?)));
    let default = spec.quota.as_ref().and_then(|it| it.0.as_ref());
    let usual = default.or_else(|| Some(plans.clone().next()?.1));
    plans.filter_map(move |(plan, quota)| {
        let usual = usual.filter(|usual| !have_one_period(usual, quota))?;
        let message = format!(
            "{quota} has another period than {usual}. Usage lasts only as long as the period of a caller's present plan, so a change of plan may forget it: give each period a limit of its own"
        );
        Some(Fault::from(message).within(plan).within("plans"))
    })
}
