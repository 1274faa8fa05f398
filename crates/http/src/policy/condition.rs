use std::collections::BTreeMap;

use serde::Deserialize;

use crate::policy::values::texts;

/// Picks out requests by their attributes. Every attribute that it names must have one of its values.
///
/// ```
/// use catraca_http::Condition;
///
/// let big_customer = Condition::new("account", ["bigco"]).and("environment", ["live"]);
/// let data_centre = Condition::new("ip", ["192.0.2.0/24"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Condition(pub(crate) ConditionSpec);

pub(crate) type ConditionSpec = BTreeMap<String, Values>;

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a text in quotes, or a list of them")]
pub(crate) enum Values {
    One(String),
    Any(Vec<String>),
    /// TOML reads the bare key `header.x` as a table inside a table.
    Dotted(ConditionSpec),
}

impl Condition {
    /// `attribute` has one of `values`. For `ip` they are addresses or CIDRs.
    pub fn new(attribute: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(ConditionSpec::new()).and(attribute, values)
    }

    /// And so has this one.
    pub fn and(mut self, attribute: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0
            .insert(attribute.into(), Values::Any(texts(values).collect()));
        self
    }

    /// Each attribute's whole name, with its values.
    pub(crate) fn flatten(spec: &ConditionSpec) -> Vec<(String, Vec<String>)> {
        let flat = spec.iter().flat_map(|(name, values)| match values {
            Values::One(value) => vec![(name.clone(), vec![value.clone()])],
            Values::Any(values) => vec![(name.clone(), values.clone())],
            Values::Dotted(inner) => Self::flatten(inner)
                .into_iter()
                .map(|(rest, values)| (format!("{name}.{rest}"), values))
                .collect(),
        });
        flat.collect()
    }
}
