use std::collections::BTreeMap;

use serde::Deserialize;

use crate::policy::values::{ByteCount, texts};

/// A cap on a request's body, or on an array in it. It stores nothing.
///
/// ```
/// use catraca_http::SizeRule;
///
/// let batches = SizeRule::new().routes(["POST /batches"]).max_body(1 << 20).max_items("items", 1000);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SizeRule(pub(crate) SizeSpec);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SizeSpec {
    pub routes: Option<Vec<String>>,
    pub except: Vec<String>,
    pub max_body: Option<ByteCount>,
    pub max_items: BTreeMap<String, usize>,
    pub shadow: bool,
}

impl SizeRule {
    /// A rule for every route, with no cap yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies only to these routes.
    pub fn routes(mut self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.routes.get_or_insert_default().extend(texts(routes));
        self
    }

    /// Does not apply to these routes.
    pub fn except(mut self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.except.extend(texts(routes));
        self
    }

    /// Caps the body's size: a larger body gets 413. Where several rules match, the smallest cap
    /// applies.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.0.max_body = Some(ByteCount(bytes));
        self
    }

    /// Caps the length of the array in the JSON body's `field`, such as `items` or `batch.items`. A
    /// request with a longer array gets 429 `never_fits` and spends none of the caller's limits.
    pub fn max_items(mut self, field: &str, count: usize) -> Self {
        self.0.max_items.insert(field.into(), count);
        self
    }

    /// In shadow mode, the rule reports but refuses nothing.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.0.shadow = shadow;
        self
    }
}
