use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Value;

/// Selects requests by their attributes. Every attribute that the condition names must match one of
/// the values listed for it.
///
/// ```
/// use catraca_http::{Condition, Match};
///
/// let big_customer = Condition::new("account", ["bigco"]).and("environment", ["live"]);
/// let data_centre = Condition::new("ip", ["192.0.2.0/24"]);
/// let anonymous = Condition::matching("account", [Match::present(false)]);
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct Condition(pub(crate) ConditionSpec);

/// One way for an attribute to meet a [`Condition`].
///
/// ```
/// use catraca_http::{Condition, Match};
///
/// let large = Condition::matching("body.model", [Match::is("opus"), Match::starts_with("large-")]);
/// ```
#[derive(Clone, Debug)]
pub struct Match(pub(crate) Test);

#[derive(Clone, Debug)]
pub(crate) enum Test {
    Is(String),
    StartsWith(String),
    Present(bool),
}

pub(crate) type ConditionSpec = BTreeMap<String, Values>;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum Values {
    Any(Vec<Test>),
    /// TOML reads the bare key `header.x` as a table inside a table.
    Dotted(ConditionSpec),
}

impl Match {
    /// The attribute has this value.
    pub fn is(value: impl Into<String>) -> Self {
        Self(Test::Is(value.into()))
    }

    /// The attribute's value begins with `prefix`.
    pub fn starts_with(prefix: impl Into<String>) -> Self {
        Self(Test::StartsWith(prefix.into()))
    }

    /// The attribute has any value or, with `false`, is absent. An empty value counts as absent.
    pub fn present(present: bool) -> Self {
        Self(Test::Present(present))
    }
}

impl Condition {
    /// `attribute` has one of `values`. For `ip` they are addresses or CIDRs.
    pub fn new(attribute: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(ConditionSpec::new()).and(attribute, values)
    }

    /// `attribute` also has one of `values`. This replaces any earlier test of that attribute.
    pub fn and(self, attribute: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        self.and_matching(attribute, values.into_iter().map(Match::is))
    }

    /// `attribute` meets one of `matches`.
    pub fn matching(attribute: &str, matches: impl IntoIterator<Item = Match>) -> Self {
        Self(ConditionSpec::new()).and_matching(attribute, matches)
    }

    /// `attribute` also meets one of `matches`. This replaces any earlier test of that attribute.
    pub fn and_matching(
        mut self,
        attribute: &str,
        matches: impl IntoIterator<Item = Match>,
    ) -> Self {
        let tests = matches.into_iter().map(|it| it.0).collect();
        self.0.insert(attribute.into(), Values::Any(tests));
        self
    }
}

/// Returns each attribute's full dotted name, with its tests.
pub(crate) fn flatten(spec: &ConditionSpec) -> Vec<(String, &[Test])> {
    let mut flat = Vec::new();
    for (name, values) in spec {
        match values {
            Values::Any(tests) => flat.push((name.clone(), &tests[..])),
            Values::Dotted(inner) => {
                let inner = flatten(inner).into_iter();
                flat.extend(inner.map(|(rest, tests)| (format!("{name}.{rest}"), tests)));
            }
        }
    }
    flat
}

const WRITE_TESTS: &str = "give a text in quotes, `{ present = false }`, or a list of them, which may also hold `{ starts_with = \"TEXT\" }`";

impl TryFrom<Value> for Values {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Array(items) => {
                let tests = items.into_iter().map(Test::try_from);
                tests.collect::<Result<_, _>>().map(Self::Any)
            }
            // A body may have a field called `present`. Its values are strings, so only a boolean
            // is a presence test.
            Value::Table(table) if !table.get("present").is_some_and(Value::is_bool) => {
                let fields = table
                    .into_iter()
                    .map(|(name, it)| Ok((name, Self::try_from(it)?)));
                fields.collect::<Result<_, _>>().map(Self::Dotted)
            }
            single => Ok(Self::Any(vec![Test::try_from(single)?])),
        }
    }
}

impl TryFrom<Value> for Test {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let table = match value {
            Value::String(text) => return Ok(Self::Is(text)),
            Value::Table(table) if table.len() == 1 => table,
            _ => return Err(WRITE_TESTS),
        };
        match (table.get("starts_with"), table.get("present")) {
            (Some(Value::String(prefix)), _) => Ok(Self::StartsWith(prefix.clone())),
            (_, Some(Value::Boolean(present))) => Ok(Self::Present(*present)),
            _ => Err(WRITE_TESTS),
        }
    }
}
