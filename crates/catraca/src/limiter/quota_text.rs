//! A quota as people write and read it.

use std::str::FromStr;

use jiff::SignedDuration;

use super::quota::{Algorithm, DAY, Period, Quota};
use crate::Error;

/// Reads a count and a period, such as `120/1m`, `120 / minute`, `5 per 15 min`, `1_000/day` or `10000/month`.
impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |why| {
            Error::invalid(format!(
                "cannot read the quota {text:?}: {why}; write it like \"120/1m\""
            ))
        };

        let lower = text.to_lowercase();
        let halves = lower.split_once('/').or_else(|| lower.split_once(" per "));
        let (count, period) = halves.ok_or_else(|| bad("it needs a count and a period"))?;

        let count = count
            .trim()
            .replace('_', "")
            .parse()
            .map_err(|_| bad("the count is not a whole number"))?;

        // Only the original text still tells `M` from `m`.
        if let Some(rest) = text.trim_end().strip_suffix('M')
            && !rest.ends_with(char::is_alphabetic)
        {
            return Err(bad("`M` could be minutes or months"));
        }

        // A bare unit, as in `120/minute`, means one of it.
        let period = period.trim();
        let period = if period.starts_with(char::is_alphabetic) {
            format!("1{period}")
        } else {
            period.to_owned()
        };
        let span: jiff::Span = period
            .parse()
            .map_err(|_| bad("the period is not a length of time"))?;

        if span.fieldwise() == jiff::Span::new().months(1) {
            return Ok(Self::per_month(count));
        }
        let length = Self::length_of(span)
            .ok_or_else(|| bad("give one month, or a period in weeks or shorter units"))?;
        Ok(Self::new(count, length))
    }
}

/// For people, such as `120/1m` or `10/day in America/Sao_Paulo`.
impl std::fmt::Display for Quota {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.period {
            Period::Month => write!(f, "{}/month", self.count)?,
            Period::Length(DAY) => write!(f, "{}/day", self.count)?,
            Period::Length(length) => {
                let length = SignedDuration::try_from(length).unwrap_or(SignedDuration::MAX);
                write!(f, "{}/{length:#}", self.count)?;
            }
        }

        match (&self.time_zone, self.burst, self.algorithm) {
            (Some(zone), ..) => write!(f, " in {zone}"),
            (_, Some(burst), _) => write!(f, " by GCRA with a burst of {burst}"),
            (.., Some(Algorithm::Gcra)) => f.write_str(" by GCRA"),
            (.., Some(Algorithm::Fixed)) => f.write_str(" in fixed windows"),
            _ => Ok(()),
        }
    }
}
