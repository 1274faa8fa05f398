//! The top-level members of a request's JSON body, which the gateway reads and may rewrite.

use std::fmt;

use catraca_tower::Refusal;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::refusals::invalid;

/// A JSON object that preserves its member order and raw values. Names are matched case-insensitively, because servers
/// written in Go match them that way.
#[derive(Default)]
pub(crate) struct Members(Vec<(String, Box<RawValue>)>);

impl Members {
    pub fn get(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let mut found = self.0.iter().filter(|(it, _)| is_alike(it, name));
        match (found.next(), found.next()) {
            (only, None) => Ok(only.map(|(_, value)| value.get())),
            _ => Err(invalid(format!("`{name}` comes more than once"))),
        }
    }

    pub fn is_spelled(&self, name: &str) -> bool {
        self.0.iter().any(|(it, _)| it == name)
    }

    pub fn set(&mut self, name: &str, value: &impl Serialize) {
        self.0.retain(|(it, _)| !is_alike(it, name));
        self.0
            .extend(to_raw_value(value).map(|value| (name.into(), value)));
    }
}

fn is_alike(name: &str, wanted: &str) -> bool {
    name.chars()
        .flat_map(char::to_uppercase)
        .eq(wanted.chars().flat_map(char::to_uppercase))
}

impl Serialize for Members {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

/// More members than any real request has, but few enough to keep the list small.
const MAX_MEMBERS: usize = 1000;

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MAX_MEMBERS {
                return Err(serde::de::Error::invalid_length(MAX_MEMBERS, &self));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}
