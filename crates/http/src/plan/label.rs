//! The attributes that are kept with a grant or a held key, so that an operator can tell whose it is.

use catraca::__private::Label;

use crate::plan::route::Routes;
use crate::plan::source::{Facts, Source};

/// A longer value is cut.
const MAX_CHARACTERS: usize = 255;
const SHOWN_OF_A_CREDENTIAL: usize = 4;
/// An attribute whose name ends in one of these words is taken for a credential.
const CREDENTIALS: [&str; 7] = [
    "key",
    "token",
    "secret",
    "password",
    "authorization",
    "cookie",
    "session",
];

/// An attribute that is absent or unreadable is left out.
pub(crate) fn label<'a>(sources: &[Source], facts: &impl Facts<'a>, routes: &Routes) -> Label {
    let mut label = Label::new();
    for source in sources {
        let Ok(Some(value)) = facts.value(source, routes) else {
            continue;
        };
        let name = source.to_string();
        let hidden = if is_credential(&name) {
            value.chars().count().saturating_sub(SHOWN_OF_A_CREDENTIAL)
        } else {
            0
        };
        label.insert(
            name,
            value.chars().skip(hidden).take(MAX_CHARACTERS).collect(),
        );
    }
    label
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIALS.iter().any(|word| name.ends_with(word)) && !name.contains("idempotency")
}

#[cfg(test)]
mod tests {
    #[test]
    fn credential_is_known_in_any_spelling() {
        for name in ["api_key", "header.x-apikey", "body.accessToken"] {
            assert!(super::is_credential(name), "{name}");
        }
        assert!(!super::is_credential("body.idempotencyKey"));
    }
}
