//! Which rate is in force when. Calendars are worked out here, so that stores need no time zones.

use catraca_core::__private::{Rate, Span};
use catraca_core::Timestamp;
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
    Month,
}

impl Schedule {
    pub fn calendar(limit: u64, unit: CalendarUnit, zone: Option<&str>) -> Result<Self, Error> {
        let zone = zone
            .map_or(Ok(TimeZone::UTC), TimeZone::get)
            .map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self::Calendar { limit, unit, zone })
    }

    pub fn at(&self, now: Timestamp) -> (Rate, Span) {
        match self {
            Self::Steady(rate) => (*rate, Span::ALWAYS),
            Self::Calendar { limit, unit, zone } => {
                let (start, end) = unit
                    .around(now, zone)
                    .expect("every Timestamp is far inside jiff's range");
                (
                    Rate::Calendar {
                        limit: *limit,
                        start,
                        end,
                    },
                    Span {
                        from: start,
                        until: end,
                    },
                )
            }
        }
    }
}

impl CalendarUnit {
    fn around(self, now: Timestamp, zone: &TimeZone) -> Result<(u64, u64), jiff::Error> {
        let now = jiff::Timestamp::from_microsecond(now.as_unix_micros() as i64)?;
        let today = zone.to_datetime(now).date();
        let next = |date: jiff::civil::Date| match self {
            Self::Day => date.tomorrow(),
            Self::Month => date.last_of_month().tomorrow(),
        };
        let first = match self {
            Self::Day => today,
            Self::Month => today.first_of_month(),
        };
        let midnight = |date: jiff::civil::Date| zone.to_timestamp(date.into());
        let (mut start, mut end) = (midnight(first)?, midnight(next(first)?)?);
        // Where clocks go back across midnight, the repeated hour belongs to the day that has already begun.
        if end <= now {
            (start, end) = (end, midnight(next(next(first)?)?)?);
        }
        Ok((
            start.min(now).as_microsecond().max(0) as u64,
            end.as_microsecond() as u64,
        ))
    }
}
