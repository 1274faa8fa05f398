use std::fmt;
use std::str::FromStr;

use catraca_core::__private::books::Micros;
use catraca_core::__private::{Span, decode, encode};

use super::amount::Amount;
use crate::limiter::{StoredQuota, or_in_zone, period_of};
use crate::{Error, Limit, Quota, Timestamp};

/// Credit that is added on the first call of each period, and expires at the end of that period. Parsed from an
/// amount and a period, with the same period syntax as a quota.
///
/// ```
/// use catraca::books::Allowance;
///
/// let trial: Allowance = "5/month".parse()?;
/// let daily = "0.50/day".parse::<Allowance>()?.time_zone("America/Sao_Paulo")?;
/// # Ok::<(), catraca::Error>(())
/// ```
#[derive(Clone)]
pub struct Allowance {
    pub(super) amount: Micros,
    /// Only the quota's period is used.
    quota: Quota,
    anchor: Option<Timestamp>,
    /// A limit built from `quota` and `anchor`, used to compute period boundaries.
    periods: Box<Limit>,
}

impl Allowance {
    /// Starts days, weeks and months in this IANA time zone instead of UTC.
    ///
    /// # Errors
    ///
    /// The zone is unknown, or the period is not a calendar period.
    pub fn time_zone(self, name: &str) -> Result<Self, Error> {
        Self::new(self.amount, self.quota.time_zone(name), self.anchor)
    }

    /// Aligns the periods to a subject's own start time, as [`Limit::anchor`] does.
    #[must_use]
    pub fn anchor(self, time: impl Into<Timestamp>) -> Self {
        let time = time.into();
        let periods = self.periods.anchor(time).expect("its periods are fixed");
        Self {
            anchor: Some(time),
            periods: Box::new(periods),
            ..self
        }
    }

    fn new(amount: Micros, quota: Quota, anchor: Option<Timestamp>) -> Result<Self, Error> {
        let periods = Box::new(Limit::new("", quota.clone())?);
        let allowance = Self {
            amount,
            quota,
            anchor: None,
            periods,
        };
        Ok(anchor.into_iter().fold(allowance, Self::anchor))
    }

    pub(super) fn period_at(&self, now: Timestamp) -> Span {
        period_of(&self.periods, now)
    }
}

/// An allowance as a job stores it: its amount, its period and its anchor.
type Stored = (Micros, StoredQuota, Option<u64>);

impl Allowance {
    pub(super) fn encode(&self) -> Vec<u8> {
        let anchor = self.anchor.map(Timestamp::as_unix_micros);
        encode(&(self.amount, StoredQuota::from(&self.quota), anchor))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let (amount, quota, anchor): Stored = decode(bytes)?;
        Self::new(
            amount,
            quota.load(),
            anchor.map(Timestamp::from_unix_micros),
        )
    }
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = || {
            Error::invalid(format!(
                "cannot read the allowance {text:?}: give an amount and a period, such as \"5/month\" or \"0.50/1d\""
            ))
        };
        let halves = text.split_once('/').or_else(|| text.split_once(" per "));
        let (amount, period) = halves.ok_or_else(bad)?;
        let quota: Quota = format!("1/{period}").parse().map_err(|_| bad())?;
        Self::new(
            amount.parse::<Amount>()?.checked("an allowance")?,
            quota.fixed(),
            None,
        )
    }
}

impl fmt::Debug for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = self.quota.to_string();
        write!(
            f,
            "{}{}",
            Amount(self.amount),
            period.trim_start_matches('1')
        )
    }
}

/// Applies the balance's time zone to an allowance returned by `identify`, if the allowance has no zone and its
/// period supports one.
pub fn in_zone_by_default(allowance: &Allowance, zone: &str) -> Allowance {
    let quota = or_in_zone(allowance.quota.clone(), zone);
    Allowance::new(allowance.amount, quota, allowance.anchor).unwrap_or_else(|_| allowance.clone())
}
