//! Single fields of a JSON object, whose other values are passed over as text.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

pub struct Object<'j>(BTreeMap<String, &'j RawValue>);

impl<'j> Object<'j> {
    /// `None` if `json` is not an object.
    pub fn parse(json: &'j str) -> Option<Self> {
        serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .ok()
            .map(Self)
    }

    /// The JSON at `path`, as it is written.
    pub fn at(&self, path: &[impl AsRef<str>]) -> Option<&'j str> {
        let (first, rest) = path.split_first()?;
        let value = self.0.get(first.as_ref())?.get();
        if rest.is_empty() {
            return Some(value);
        }
        Self::parse(value)?.at(rest)
    }

    pub fn has_object_at(&self, path: &[impl AsRef<str>]) -> bool {
        self.at(path).is_some_and(|it| it.starts_with('{'))
    }
}

/// Python writes some whole numbers as `12.0`.
pub fn whole_number(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let is_digits = !whole.is_empty() && whole.bytes().all(|it| it.is_ascii_digit());
    let is_whole = is_digits && fraction.bytes().all(|it| it == b'0');
    is_whole.then(|| whole.parse().unwrap_or(u64::MAX))
}
