use std::sync::Arc;
use std::time::Duration;

use catraca_core::__private::{MAX_DEBT_NANOS, MAX_LIMIT, MAX_PERIOD, MAX_SLOTS, Rate, micros};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::schedule::{CalendarUnit, Schedule};
use crate::Error;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
pub(super) const DAY: Duration = Duration::from_secs(86_400);
pub(super) const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// How much may be spent in how long, and by which algorithm. [`Limit::new`](crate::Limit::new)
/// validates it.
///
/// ```
/// use catraca::Quota;
///
/// let sliding = Quota::per_minute(120);
/// let paced = Quota::per_second(10).gcra().burst(50);
/// let on_the_hour = Quota::per_hour(1000).fixed();
/// let daily = Quota::per_day(10).time_zone("America/Sao_Paulo");
/// assert_eq!("120/1m".parse::<Quota>()?, sliding);
/// # Ok::<(), catraca::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Quota {
    pub(super) count: u64,
    pub(super) period: Period,
    pub(super) algorithm: Option<Algorithm>,
    pub(super) burst: Option<u64>,
    pub(super) time_zone: Option<Arc<str>>,
    lease: Option<Duration>,
}

/// Serialized in stored grants, so add new variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Period {
    Length(Duration),
    Month,
    Year,
    AtOnce,
    Quarter,
}

impl Period {
    fn calendar_unit(self) -> Option<CalendarUnit> {
        match self {
            Self::Length(DAY) => Some(CalendarUnit::Day),
            Self::Length(WEEK) => Some(CalendarUnit::Week),
            Self::Length(_) | Self::AtOnce => None,
            Self::Month => Some(CalendarUnit::Month),
            Self::Quarter => Some(CalendarUnit::Quarter),
            Self::Year => Some(CalendarUnit::Year),
        }
    }
}

/// Serialized in stored grants, so add new variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Algorithm {
    Sliding,
    Gcra,
    Fixed,
}

impl Quota {
    /// A sliding window: no span of `period` admits more than `count`.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self::of(count, Period::Length(period))
    }

    const fn of(count: u64, period: Period) -> Self {
        Self {
            count,
            period,
            algorithm: None,
            burst: None,
            time_zone: None,
            lease: None,
        }
    }

    /// `count` in any one second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` in any 60 seconds.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` in any 60 minutes.
    pub const fn per_hour(count: u64) -> Self {
        Self::new(count, Duration::from_secs(3600))
    }

    /// `count` in any 24 hours or, with a [time zone](Self::time_zone), in each calendar day.
    pub const fn per_day(count: u64) -> Self {
        Self::new(count, DAY)
    }

    /// `count` in any seven days or, with a [time zone](Self::time_zone), in each week from Monday.
    pub const fn per_week(count: u64) -> Self {
        Self::new(count, WEEK)
    }

    /// `count` in each calendar month, in UTC unless a [time zone](Self::time_zone) is given.
    pub const fn per_month(count: u64) -> Self {
        Self::of(count, Period::Month)
    }

    /// `count` in each calendar quarter, in UTC unless a [time zone](Self::time_zone) is given.
    pub const fn per_quarter(count: u64) -> Self {
        Self::of(count, Period::Quarter)
    }

    /// `count` in each year from 1 January, in UTC unless a [time zone](Self::time_zone) is given.
    pub const fn per_year(count: u64) -> Self {
        Self::of(count, Period::Year)
    }

    /// At most `count` calls at once, up to 1,024. [`Limiter::reserve`](crate::Limiter::reserve)
    /// takes a slot, and the meter that it returns holds that slot.
    pub const fn concurrent(count: u64) -> Self {
        Self::of(count, Period::AtOnce)
    }

    /// How long a dead process keeps its slots of a [concurrent](Self::concurrent) quota. The
    /// default is 30 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self {
            lease: Some(lease),
            ..self
        }
    }

    /// A sliding window, which is the default.
    pub fn sliding(self) -> Self {
        Self {
            algorithm: Some(Algorithm::Sliding),
            ..self
        }
    }

    /// GCRA, which behaves like a token bucket: one unit is replenished every `period / count`, and
    /// up to the [burst](Self::burst) can be saved.
    #[doc(alias("token_bucket", "leaky_bucket"))]
    pub fn gcra(self) -> Self {
        Self {
            algorithm: Some(Algorithm::Gcra),
            ..self
        }
    }

    /// The most that GCRA admits at once. The default is the count. It implies
    /// [`gcra`](Self::gcra).
    #[doc(alias("allow_burst", "burst_size"))]
    pub fn burst(self, burst: u64) -> Self {
        Self {
            burst: Some(burst),
            ..self
        }
    }

    /// A fixed window: the count resets at each multiple of the period since the Unix epoch.
    pub fn fixed(self) -> Self {
        Self {
            algorithm: Some(Algorithm::Fixed),
            ..self
        }
    }

    /// Resets the count each calendar day, week, month, quarter or year in this IANA time zone.
    pub fn time_zone(self, name: &str) -> Self {
        Self {
            time_zone: Some(name.into()),
            ..self
        }
    }

    /// The units in one period.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether this is a concurrency limit.
    pub fn is_concurrent(&self) -> bool {
        self.period == Period::AtOnce
    }

    /// The period, or `None` if it has no fixed duration, such as a calendar month.
    pub fn period(&self) -> Option<Duration> {
        match self.period {
            Period::Length(length) => Some(length),
            Period::Month | Period::Quarter | Period::Year | Period::AtOnce => None,
        }
    }

    /// Validates the quota, and turns it into the rates that a store applies.
    pub(super) fn schedule(&self) -> Result<Schedule, Error> {
        if self.count.max(self.burst.unwrap_or(0)) > MAX_LIMIT {
            return Err(Error::invalid(format!(
                "a quota's count and burst can be at most {MAX_LIMIT}"
            )));
        }
        if self.is_concurrent() {
            return self.slots().map(Schedule::Steady);
        }
        if self.lease.is_some() {
            return Err(Error::invalid("only a concurrent quota has a lease"));
        }
        let algorithm = self.checked_algorithm()?;

        let zone = self.time_zone.as_deref();
        match (self.period, self.period.calendar_unit()) {
            (Period::Length(period), _) if zone.is_none() => {
                Ok(Schedule::Steady(self.steady_rate(algorithm, period)?))
            }
            (_, Some(unit)) => Schedule::calendar(self.count, unit, zone),
            (_, None) => Err(Error::invalid(
                "a time zone needs a quota per week, quarter, year, day or month",
            )),
        }
    }

    /// The rate of a concurrent quota. Its slot holder is filled in later.
    fn slots(&self) -> Result<Rate, Error> {
        if self.time_zone.is_some() || self.algorithm.is_some() || self.burst.is_some() {
            return Err(Error::invalid(
                "a concurrent quota cannot have an algorithm, burst or time zone",
            ));
        }
        if self.count > MAX_SLOTS {
            return Err(Error::invalid(format!(
                "a subject can hold at most {MAX_SLOTS} slots"
            )));
        }
        let lease = self.lease.unwrap_or(DEFAULT_LEASE);
        if !(Duration::from_millis(1)..=MAX_PERIOD).contains(&lease) {
            return Err(Error::invalid(format!(
                "a lease must be from 1 ms to 10 years, not {lease:?}"
            )));
        }
        Ok(Rate::Slots {
            limit: self.count,
            lease: micros(lease),
            holder: 0,
        })
    }

    /// The algorithm that was set explicitly, or else the one that the other settings imply. Fails
    /// if it contradicts those settings.
    fn checked_algorithm(&self) -> Result<Algorithm, Error> {
        let calendar = self.time_zone.is_some() || self.period().is_none();
        let implied = match (calendar, self.burst) {
            (true, _) => Algorithm::Fixed,
            (false, Some(_)) => Algorithm::Gcra,
            (false, None) => Algorithm::Sliding,
        };
        let algorithm = self.algorithm.unwrap_or(implied);

        if self.burst.is_some() && algorithm != Algorithm::Gcra {
            return Err(Error::invalid("only a GCRA quota has a burst"));
        }
        if calendar && algorithm != Algorithm::Fixed {
            return Err(Error::invalid(
                "a quota by month, by quarter, by year or in a time zone is a fixed window: name no other algorithm",
            ));
        }
        Ok(algorithm)
    }

    /// The rate of a quota that follows no calendar.
    fn steady_rate(&self, algorithm: Algorithm, period: Duration) -> Result<Rate, Error> {
        if !(Duration::from_micros(1)..=MAX_PERIOD).contains(&period) {
            return Err(Error::invalid(format!(
                "a period must be from 1 microsecond to 10 years, not {period:?}"
            )));
        }

        let limit = self.count;
        // Rounded up to a whole microsecond.
        let window = micros(period + Duration::from_nanos(999));
        match algorithm {
            Algorithm::Gcra if limit > 0 => self.gcra_rate(period),
            // A count of zero has no interval, and a sliding window refuses everything just as
            // well.
            Algorithm::Sliding | Algorithm::Gcra => Ok(Rate::Sliding { limit, window }),
            Algorithm::Fixed => Ok(Rate::Fixed { limit, window }),
        }
    }

    fn gcra_rate(&self, period: Duration) -> Result<Rate, Error> {
        let nanos = period.as_nanos() as u64;
        let burst = self.burst.unwrap_or(self.count);
        let interval = nanos / self.count;

        let lost_to_rounding = nanos % self.count;
        if lost_to_rounding > nanos / 1001 {
            return Err(Error::invalid(
                "GCRA cannot keep within 0.1% of so high a rate: use a sliding window",
            ));
        }
        if interval.saturating_mul(burst.max(1)) > MAX_DEBT_NANOS {
            return Err(Error::invalid(
                "a GCRA burst must refill within 100 days: use a sliding window",
            ));
        }
        Ok(Rate::Gcra { burst, interval })
    }
}

/// A quota as a grant stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredQuota {
    count: u64,
    period: Period,
    algorithm: Option<Algorithm>,
    burst: Option<u64>,
    time_zone: Option<String>,
    lease: Option<Duration>,
}

impl From<&Quota> for StoredQuota {
    fn from(quota: &Quota) -> Self {
        Self {
            count: quota.count,
            period: quota.period,
            algorithm: quota.algorithm,
            burst: quota.burst,
            time_zone: quota.time_zone.as_deref().map(Into::into),
            lease: quota.lease,
        }
    }
}

impl StoredQuota {
    pub fn load(&self) -> Quota {
        Quota {
            count: self.count,
            period: self.period,
            algorithm: self.algorithm,
            burst: self.burst,
            time_zone: self.time_zone.as_deref().map(Into::into),
            lease: self.lease,
        }
    }
}

/// Returns `quota` with the same count and burst over a longer period. A fixed window would lose
/// its alignment, so it becomes a sliding one. A calendar quota is unchanged.
pub fn stretched(quota: Quota, longer: impl FnOnce(Duration) -> Duration) -> Quota {
    match (quota.period, &quota.time_zone) {
        (Period::Length(length), None) => {
            let algorithm = quota
                .algorithm
                .filter(|algorithm| *algorithm != Algorithm::Fixed);
            Quota {
                period: Period::Length(longer(length)),
                algorithm,
                ..quota
            }
        }
        _ => quota,
    }
}

/// Whether the two quotas have the same period, as a duration or a calendar unit.
pub fn have_one_period(quota: &Quota, other: &Quota) -> bool {
    quota.period == other.period
}

/// If `quota` sets no time zone, algorithm or burst, it inherits those of `model` that are valid
/// for its period. A concurrent quota inherits the lease instead.
pub fn shaped_like(quota: Quota, model: &Quota) -> Quota {
    if quota.is_concurrent() {
        return Quota {
            lease: quota.lease.or(model.lease),
            ..quota
        };
    }
    if quota.time_zone.is_some() || quota.algorithm.is_some() || quota.burst.is_some() {
        return quota;
    }
    let in_zone = Quota {
        time_zone: model.time_zone.clone(),
        ..quota.clone()
    };
    let by_algorithm = Quota {
        algorithm: model.algorithm,
        burst: model.burst,
        ..quota.clone()
    };
    let fits = |shaped: &Quota| *shaped != quota && shaped.schedule().is_ok();
    [in_zone, by_algorithm]
        .into_iter()
        .find(fits)
        .unwrap_or(quota)
}

/// Converts `span` to a duration, counting a day as 24 hours. `None` for months, years and negative spans.
pub fn length_of(span: jiff::Span) -> Option<Duration> {
    let length: SignedDuration = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .ok()?;
    length.try_into().ok()
}

/// Sets the quota's time zone to `zone`, unless it already has one.
pub(crate) fn or_in_zone(quota: Quota, zone: &str) -> Quota {
    match quota.time_zone {
        Some(_) => quota,
        None => quota.time_zone(zone),
    }
}
