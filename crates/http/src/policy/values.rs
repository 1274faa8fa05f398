//! Types for the values in a policy file that need more parsing than a plain string or number.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use catraca::__private::length_of;
use catraca::{Quota, Timestamp};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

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

/// A quota, or `"off"`. A bare number is a concurrent quota.
#[derive(Clone, Debug)]
pub(crate) struct QuotaOrOff(pub Option<Quota>);

impl<'de> Deserialize<'de> for QuotaOrOff {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text.try_into().map_err(D::Error::custom),
            toml::Value::Integer(count @ 0..) => {
                Ok(Self(Some(Quota::concurrent(count.unsigned_abs()))))
            }
            _ => Err(D::Error::custom(
                "give a quota such as \"120/1m\", a number for a concurrent limit, or \"off\"",
            )),
        }
    }
}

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
        let length = text.trim().parse().ok().and_then(length_of);
        length.map(Self).ok_or_else(|| {
            format!("cannot read {text:?} as a duration, such as \"30s\", \"24h\" or \"30d\"")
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

/// A value parsed from a string that contains an amount of money.
#[derive(Clone, Debug)]
pub(crate) struct Money<T>(pub T);

impl<'de, T: FromStr<Err = catraca::Error>> Deserialize<'de> for Money<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unquoted = |_| D::Error::custom("write an amount in quotes, such as \"0.25\"");
        let text = String::deserialize(deserializer).map_err(unquoted)?;
        text.parse().map(Self).map_err(D::Error::custom)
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
        text.parse()
            .map(catraca_core::__private::from_jiff)
            .map(Self)
            .map_err(unreadable)
    }
}

/// One attribute, or a list of them.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "an attribute in quotes, or a list of them")]
pub(crate) enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::More(texts) => texts,
        }
    }
}

/// A string, or a TOML date or timestamp converted to a string.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct TextOrDate(pub String);

impl TryFrom<toml::Value> for TextOrDate {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Datetime(time) => Ok(Self(time.to_string())),
            _ => Err("give an attribute in quotes, a date, or a time such as 2030-01-31T09:00:00Z"),
        }
    }
}

pub(crate) fn texts(items: impl IntoIterator<Item: Into<String>>) -> impl Iterator<Item = String> {
    items.into_iter().map(Into::into)
}
