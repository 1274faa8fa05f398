//! Which rate is in force when. Calendars are worked out here, so that stores need no time zones.

use catraca_core::__private::{Rate, Span};
use catraca_core::Timestamp;
use jiff::civil::{Date, Weekday};
use jiff::tz::TimeZone;

use crate::Error;

#[derive(Clone, Debug)]
pub(super) enum Schedule {
    Steady(Rate),
    Calendar {
        limit: u64,
        unit: CalendarUnit,
        zone: TimeZone,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum CalendarUnit {
    Day,
    Week,
    Month,
    Year,
}

impl Schedule {
    pub fn calendar(limit: u64, unit: CalendarUnit, zone: Option<&str>) -> Result<Self, Error> {
        let zone = match zone {
            Some(name) => TimeZone::get(name).map_err(|error| Error::invalid(error.to_string()))?,
            None => TimeZone::UTC,
        };
        Ok(Self::Calendar { limit, unit, zone })
    }

    /// The rate in force at `now`, and the span of time for which it holds.
    pub fn at(&self, now: Timestamp) -> (Rate, Span) {
        match self {
            Self::Steady(rate) => (*rate, Span::ALWAYS),
            Self::Calendar { limit, unit, zone } => {
                let (start, end) = unit
                    .around(now, zone)
                    .expect("every Timestamp is far inside jiff's range");
                let rate = Rate::Calendar {
                    limit: *limit,
                    start,
                    end,
                };
                let span = Span {
                    from: start,
                    until: end,
                };
                (rate, span)
            }
        }
    }
}

impl CalendarUnit {
    /// The start and the end of the period that holds `now`, in microseconds since the Unix epoch.
    fn around(self, now: Timestamp, zone: &TimeZone) -> Result<(u64, u64), jiff::Error> {
        let now = jiff::Timestamp::from_microsecond(now.as_unix_micros() as i64)?;
        let today = zone.to_datetime(now).date();
        let first_day = match self {
            Self::Day => today,
            Self::Week => today.tomorrow()?.nth_weekday(-1, Weekday::Monday)?,
            Self::Month => today.first_of_month(),
            Self::Year => today.first_of_year(),
        };
        let next_first_day = self.next_first_day(first_day)?;

        let midnight = |date: Date| zone.to_timestamp(date.into());
        let mut start = midnight(first_day)?;
        let mut end = midnight(next_first_day)?;
        // Where clocks go back across midnight, the repeated hour belongs to the day that has already begun.
        if end <= now {
            start = end;
            end = midnight(self.next_first_day(next_first_day)?)?;
        }

        let start = start.min(now).as_microsecond().max(0) as u64;
        let end = end.as_microsecond() as u64;
        Ok((start, end))
    }

    /// The date on which the period after that of `date` begins.
    fn next_first_day(self, date: Date) -> Result<Date, jiff::Error> {
        match self {
            Self::Day => date.tomorrow(),
            Self::Week => date.nth_weekday(1, Weekday::Monday),
            Self::Month => date.last_of_month().tomorrow(),
            Self::Year => date.last_of_year().tomorrow(),
        }
    }
}
