//! The time range that a report covers.

use catraca::__private::from_jiff;
use catraca_tower::Timestamp;
use clap::Args;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{VerbError, invalid};

#[derive(Args, Debug, Deserialize, JsonSchema)]
pub struct Period {
    /// The start time, inclusive: RFC 3339, or a date such as 2030-01-31
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end time, exclusive
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The IANA time zone for dates. The default is UTC
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
}

impl Period {
    pub fn time_zone(&self) -> &str {
        self.time_zone.as_deref().unwrap_or("UTC").trim()
    }

    /// Whether the period has a start, and whether it has an end.
    pub fn has_bounds(&self) -> (bool, bool) {
        (self.from.is_some(), self.to.is_some())
    }

    /// The period's start and end. An omitted bound becomes the earliest or the latest possible timestamp.
    pub fn bounds(&self) -> Result<(Timestamp, Timestamp), VerbError> {
        let from = self.from.as_deref().map(|it| self.moment(it)).transpose()?;
        let to = self.to.as_deref().map(|it| self.moment(it)).transpose()?;
        Ok((from.unwrap_or_default(), to.unwrap_or(Timestamp::MAX)))
    }

    fn moment(&self, text: &str) -> Result<Timestamp, VerbError> {
        let zone = TimeZone::get(self.time_zone()).map_err(invalid)?;
        let in_zone = |_| zone.to_timestamp(text.trim().parse::<DateTime>()?);
        let unreadable = |_| {
            invalid(format!(
                "cannot read the moment {text:?}: write it like 2030-01-31 or 2030-01-31T09:00:00Z"
            ))
        };
        text.trim()
            .parse()
            .or_else(in_zone)
            .map(from_jiff)
            .map_err(unreadable)
    }
}
