//! Formats durations for refusal messages.

use std::time::Duration;

use catraca::__private::CalendarUnit;

use crate::refusal::whole_seconds;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const UNITS: [(u64, &str); 3] = [(DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")];

/// Describes a limit's period, such as `a month`, `in 15 minutes` or `in 60 seconds`.
pub(crate) fn period(window: Duration, calendar_unit: Option<CalendarUnit>) -> String {
    if let Some(unit) = calendar_unit {
        return format!("a {}", unit.as_str());
    }
    let seconds = whole_seconds(window);
    let fits = |(unit, _): &(u64, &str)| seconds > *unit && seconds.is_multiple_of(*unit);
    match UNITS.into_iter().find(fits) {
        Some((unit, name)) => format!("in {} {name}", seconds / unit),
        None if seconds == 1 => "a second".into(),
        None => format!("in {seconds} seconds"),
    }
}

/// The "try again in" suffix of a refusal's message. Empty unless the wait is over an hour, and so
/// hard to read in seconds.
pub(crate) fn advice(wait: Duration) -> String {
    match whole_seconds(wait) {
        ..=HOUR => String::new(),
        seconds if seconds <= 2 * DAY => format!(": try again in {} hours", seconds.div_ceil(HOUR)),
        seconds => format!(": try again in {} days", seconds.div_ceil(DAY)),
    }
}
