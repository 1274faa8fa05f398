use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A time on a store's clock, in microseconds since the Unix epoch. It is displayed and serialized in
/// RFC 3339.
///
/// ```
/// # use catraca_core::Timestamp;
/// # use std::time::Duration;
/// let later = Timestamp::from_unix_micros(0) + Duration::from_secs(2);
/// assert_eq!(later.as_unix_micros(), 2_000_000);
/// assert_eq!(later.to_string(), "1970-01-01T00:00:02Z");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub(crate) u64);

impl Timestamp {
    /// The latest timestamp, in the year 2223. Any period added to it is still exact in a double, which
    /// Lua needs.
    pub const MAX: Self = Self(8_000_000_000_000_000);

    /// Saturates at [`Timestamp::MAX`].
    #[inline]
    pub const fn from_unix_micros(micros: u64) -> Self {
        if micros < Self::MAX.0 {
            Self(micros)
        } else {
            Self::MAX
        }
    }

    /// Microseconds since the Unix epoch.
    #[inline]
    pub const fn as_unix_micros(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this timestamp, or zero if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// Saturates at [`Timestamp::MAX`].
impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_unix_micros(self.0.saturating_add(micros(duration)))
    }
}

/// Saturates at the Unix epoch and at [`Timestamp::MAX`].
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let since_epoch = time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        Self(0) + since_epoch
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_microsecond(self.0 as i64);
        time.map_err(|_| fmt::Error)?.fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = String::deserialize(deserializer)?.parse::<jiff::Timestamp>();
        time.map(from_jiff).map_err(D::Error::custom)
    }
}

#[cfg(feature = "schemars")]
impl schemars::JsonSchema for Timestamp {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "date-time" })
    }
}

/// Converts a `jiff` timestamp. A time before 1970 becomes the Unix epoch.
pub fn from_jiff(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_unix_micros(time.as_microsecond().try_into().unwrap_or(0))
}

/// Whole microseconds, saturating.
pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
