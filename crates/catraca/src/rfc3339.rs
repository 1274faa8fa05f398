//! Writes a moment as people and other programs read it.

use serde::Serializer;

use crate::Timestamp;

pub(crate) fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    let time = jiff::Timestamp::from_microsecond(time.as_unix_micros() as i64);
    serializer.collect_str(&time.map_err(serde::ser::Error::custom)?)
}
