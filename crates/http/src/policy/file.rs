//! Reading a policy from TOML, and finding a fault's line and field in it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use catraca::{Quota, Timestamp};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Dialect, Fault, Policy, PolicyError};
use crate::rules::Rules;

const MAX_BYTES: usize = 4 << 20;

impl Policy {
    /// Reads and validates a policy file of up to 4 MiB.
    ///
    /// # Errors
    ///
    /// The file cannot be read, or the error names its line and field.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let mut bytes = Vec::new();
        let unreadable = |error: &dyn std::error::Error| {
            PolicyError::new(format!("cannot read {}: {error}", path.as_ref().display()))
        };
        let file = std::fs::File::open(&path);
        file.and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(&error))?;
        check_size(bytes.len())?;
        str::from_utf8(&bytes)
            .map_err(|error| unreadable(&error))?
            .parse()
    }

    pub(crate) fn locate(&self, Fault { mut path, message }: Fault) -> PolicyError {
        path.reverse();
        let line = self.text.as_deref().and_then(|text| {
            let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
            let (mut value, mut offset) = (&root, None);
            for step in &path {
                let Some((_, start, inner)) =
                    children(value).into_iter().find(|(name, ..)| name == step)
                else {
                    break;
                };
                (value, offset) = (inner.get_ref(), Some(start));
            }
            offset.map(|offset| line_at(text, offset))
        });
        PolicyError {
            line,
            field: (!path.is_empty()).then(|| path.join(".")),
            message,
        }
    }
}

/// Reads and validates a policy in TOML.
impl FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        check_size(text.len())?;
        let spec = toml::from_str(text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let root = DeValue::Table(DeTable::parse_recoverable(text).0.into_inner());
            let field = offset.and_then(|offset| field_at(&root, offset));
            PolicyError {
                line: offset.map(|offset| line_at(text, offset)),
                field,
                message: error.message().into(),
            }
        })?;
        let policy = Self {
            spec,
            text: Some(text.into()),
        };
        Rules::new(&policy, None)?;
        Ok(policy)
    }
}

fn check_size(bytes: usize) -> Result<(), PolicyError> {
    if bytes > MAX_BYTES {
        Err(PolicyError::new("a policy can be at most 4 MiB"))
    } else {
        Ok(())
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
        + 1
}

/// Each key or index inside `value`, with the offset at which it starts.
fn children<'v, 'i>(value: &'v DeValue<'i>) -> Vec<(String, usize, &'v Spanned<DeValue<'i>>)> {
    match value {
        DeValue::Table(table) => table
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), key.span().start, value))
            .collect(),
        DeValue::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item.span().start, item))
            .collect(),
        _ => Vec::new(),
    }
}

fn field_at(value: &DeValue<'_>, offset: usize) -> Option<String> {
    children(value)
        .into_iter()
        .find_map(
            |(name, start, inner)| match field_at(inner.get_ref(), offset) {
                Some(rest) if start != offset || value.is_array() => Some(format!("{name}.{rest}")),
                _ => (start == offset || inner.span().contains(&offset)).then_some(name),
            },
        )
}

/// Rules by name, in the order in which they were written.
#[derive(Clone, Debug)]
pub(crate) struct Named<T>(pub Vec<(String, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rules: Vec<_> = BTreeMap::<Spanned<String>, T>::deserialize(deserializer)?
            .into_iter()
            .collect();
        rules.sort_by_key(|(name, _)| name.span().start);
        Ok(Self(
            rules
                .into_iter()
                .map(|(name, rule)| (name.into_inner(), rule))
                .collect(),
        ))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct QuotaOrOff(pub Option<Quota>);

impl TryFrom<String> for QuotaOrOff {
    type Error = catraca::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().eq_ignore_ascii_case("off") {
            Ok(Self(None))
        } else {
            text.parse().map(Some).map(Self)
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Length(pub Duration);

impl TryFrom<String> for Length {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let length = text.trim().parse().ok().and_then(Quota::length_of);
        length.map(Self).ok_or_else(|| {
            format!("cannot read {text:?} as a length of time, such as \"30s\", \"24h\" or \"30d\"")
        })
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "bytesize::ByteSize")]
pub(crate) struct ByteCount(pub usize);

impl From<bytesize::ByteSize> for ByteCount {
    fn from(size: bytesize::ByteSize) -> Self {
        Self(size.as_u64().try_into().unwrap_or(usize::MAX))
    }
}

/// A TOML date and time, bare or in quotes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment(pub Timestamp);

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Datetime(time) => time.to_string(),
            toml::Value::String(text) => text,
            _ => String::new(),
        };
        let unreadable =
            |_| D::Error::custom("give a date, a time and an offset, such as 2030-01-01T00:00:00Z");
        let micros = text
            .parse::<jiff::Timestamp>()
            .map_err(unreadable)?
            .as_microsecond();
        Ok(Self(Timestamp::from_unix_micros(
            micros.try_into().unwrap_or(0),
        )))
    }
}

pub(super) fn dialect<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Dialect, D::Error> {
    match String::deserialize(deserializer)?
        .to_ascii_lowercase()
        .as_str()
    {
        "draft-6" => Ok(Dialect::Draft6),
        "x-ratelimit" => Ok(Dialect::XRateLimit),
        "draft-8" => Ok(Dialect::Draft8),
        "none" => Ok(Dialect::None),
        other => Err(D::Error::unknown_variant(
            other,
            &["draft-6", "x-ratelimit", "draft-8", "none"],
        )),
    }
}
