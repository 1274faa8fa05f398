use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::{Quota, Timestamp};

/// A grant or a block that is in force. It serializes for an admin page.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Grant {
    /// The limit's name.
    pub rule: String,
    /// The attributes that the limit counts by, with credentials cut to their last four characters. `None` if they are sealed, and
    /// no key opens them.
    pub label: Option<BTreeMap<String, String>>,
    /// It serializes as `quota`: the quota's text, `off`, or nothing for a block.
    #[serde(rename = "quota")]
    pub kind: GrantKind,
    /// When it ends, on the store's clock.
    #[serde(serialize_with = "crate::rfc3339::serialize")]
    pub until: Timestamp,
    /// What the operator wrote.
    pub reason: String,
}

/// What a [`Grant`] does to its subject.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GrantKind {
    /// It has this quota.
    Quota(Quota),
    /// It has no limit.
    Off,
    /// It is refused.
    Block,
}

impl Serialize for GrantKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Quota(quota) => quota.serialize(serializer),
            Self::Off => serializer.serialize_str("off"),
            Self::Block => serializer.serialize_none(),
        }
    }
}

/// What holds for a subject now.
#[derive(Debug)]
pub struct Standing {
    /// What it does.
    pub kind: GrantKind,
    /// How much longer.
    pub left: Duration,
}
