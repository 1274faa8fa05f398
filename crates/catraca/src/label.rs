//! Attributes that are stored in readable form, so that an operator can tell who a grant, a held key or a charge
//! belongs to.

use std::collections::BTreeMap;

/// Longer values are truncated to this many characters.
const MAX_CHARACTERS: usize = 255;
const SHOWN_OF_A_CREDENTIAL: usize = 4;
/// An attribute whose name ends in one of these words is treated as a credential.
const CREDENTIALS: [&str; 7] = [
    "key",
    "token",
    "secret",
    "password",
    "authorization",
    "cookie",
    "session",
];

/// A map from attribute names to values.
pub type Label = BTreeMap<String, String>;

pub(crate) fn owned_label(
    attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> Label {
    let owned = attributes
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()));
    owned.collect()
}

/// Returns the attributes with long values truncated, and credentials reduced to their last four characters.
pub fn as_shown(attributes: &Label) -> Label {
    let mut label = Label::new();
    for (name, value) in attributes {
        let shown: String = without_secret(name, value)
            .chars()
            .take(MAX_CHARACTERS)
            .collect();
        label.insert(storable(name), storable(&shown));
    }
    label
}

/// The attribute's whole value, or only its last characters if it is a credential.
pub fn without_secret<'v>(name: &str, value: &'v str) -> &'v str {
    match value.char_indices().nth_back(SHOWN_OF_A_CREDENTIAL - 1) {
        Some((start, _)) if is_credential(name) => &value[start..],
        _ => value,
    }
}

/// Replaces U+0000, which Postgres rejects in text, so that a charge cannot fail because of its label.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIALS.iter().any(|word| name.ends_with(word)) && !name.contains("idempotency")
}
