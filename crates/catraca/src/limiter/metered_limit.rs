//! What a limit says about metering: its unit, its billing periods and its warnings.

use std::sync::Arc;

use catraca_core::__private::{CellKind, Rate};

use super::limit::Warnings;
use super::schedule::Schedule;
use crate::{Error, Limit, Timestamp};

impl Limit {
    /// Makes it metered. Its cost is then an estimate, which [`Limiter::reserve`](crate::Limiter::reserve) charges, and what
    /// the [`Meter`](crate::Meter) records in `unit` takes its place.
    ///
    /// # Errors
    ///
    /// The limit is concurrent, or the unit is not 1 to 64 small ASCII letters, digits, `_` and `-`.
    pub fn unit(self, unit: &str) -> Result<Self, Error> {
        if self.is_concurrent() {
            return Err(Error::invalid("a concurrent limit has no unit"));
        }
        // It goes into the names of headers.
        let is_plain = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || b"_-".contains(&c);
        if !(1..=64).contains(&unit.len()) || !unit.bytes().all(is_plain) {
            return Err(Error::invalid(
                "a unit is 1 to 64 small ASCII letters, digits, `_` and `-`",
            ));
        }
        Ok(Self {
            unit: Some(unit.into()),
            ..self
        })
    }

    /// Begins its periods at a subject's own moment, such as when they subscribed, in the quota's time zone. A month from 31
    /// January renews on 28 February, and then on 31 March.
    ///
    /// ```
    /// use catraca::{Limit, Quota};
    ///
    /// # let subscribed_at = std::time::SystemTime::now();
    /// let monthly = Limit::new("month", Quota::per_month(50_000))?;
    /// let for_acme = monthly.clone().anchor(subscribed_at)?;
    /// # Ok::<(), catraca::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The quota is not a fixed or calendar window.
    pub fn anchor(mut self, time: impl Into<Timestamp>) -> Result<Self, Error> {
        let time = time.into();
        let later = self.change.as_mut().map(|it| &mut Arc::make_mut(it).1);
        for schedule in later.into_iter().chain([&mut self.schedule]) {
            *schedule = schedule
                .anchored(time)
                .ok_or_else(|| needs_periods("an anchor"))?;
        }
        Ok(self)
    }

    /// Gives the observer one [`QuotaWarning`](crate::EventKind::QuotaWarning) for each subject, period and share of the quota, across
    /// all processes, once settled usage has reached it. Only what is [reserved](crate::Limiter::reserve) is settled.
    ///
    /// # Errors
    ///
    /// A share is not from 1 to 100 percent, or the quota is not a fixed or calendar window.
    pub fn warn_at(self, percents: impl IntoIterator<Item = u8>) -> Result<Self, Error> {
        let mut shares: Vec<u8> = percents.into_iter().collect();
        shares.sort_unstable();
        shares.dedup();
        if shares.is_empty() {
            return Ok(Self {
                warnings: None,
                ..self
            });
        }
        if !shares.iter().all(|share| (1..=100).contains(share)) {
            return Err(Error::invalid("a warning's share is from 1 to 100 percent"));
        }
        if !self.has_fixed_periods() {
            return Err(needs_periods("a warning"));
        }

        let warnings = Warnings {
            shares,
            tally: Arc::new(self.name.of_kind(CellKind::Tally)),
            announced: Arc::new(self.name.of_kind(CellKind::Announced)),
        };
        Ok(Self {
            warnings: Some(Arc::new(warnings)),
            ..self
        })
    }

    #[inline]
    pub(super) fn is_concurrent(&self) -> bool {
        self.name.kind == CellKind::Slots
    }

    /// Whether what it charges may come back at any moment.
    pub(super) fn is_reserved(&self) -> bool {
        self.unit.is_some() || self.is_concurrent()
    }

    /// Whether it is concurrent, and no meter would release its slot.
    #[inline]
    pub(super) fn lacks_holder(&self) -> bool {
        matches!(
            self.schedule,
            Schedule::Steady(Rate::Slots { holder: 0, .. })
        )
    }

    pub(super) fn set_holder(&mut self, new_holder: u64) {
        if let Schedule::Steady(Rate::Slots { holder, .. }) = &mut self.schedule {
            *holder = new_holder;
        }
    }

    /// The limits of its tally and of what was announced, if it warns.
    pub(super) fn warning_cells(&self) -> Option<[Self; 2]> {
        let warnings = self
            .warnings
            .as_ref()
            .filter(|_| self.has_fixed_periods())?;
        Some([&warnings.tally, &warnings.announced].map(|name| Self {
            name: name.clone(),
            ..self.clone()
        }))
    }

    fn has_fixed_periods(&self) -> bool {
        let later = self.change.as_deref().map(|(_, schedule)| schedule);
        self.schedule.has_fixed_periods() && later.is_none_or(Schedule::has_fixed_periods)
    }
}

/// The most that fits at once, before and after any dated change.
pub fn smallest_limit(limit: &Limit) -> u64 {
    let later = limit
        .change
        .as_deref()
        .map(|(_, schedule)| schedule.limit());
    limit.schedule.limit().min(later.unwrap_or(u64::MAX))
}

/// Reads a moment in RFC 3339, or a date, which begins in the quota's time zone.
pub fn read_anchor(limit: &Limit, text: &str) -> Option<Timestamp> {
    let text = text.trim();
    let moment = match text.parse::<jiff::Timestamp>() {
        Ok(moment) => moment,
        Err(_) => {
            let date = jiff::civil::Date::strptime("%F", text).ok()?;
            limit.schedule.zone().to_timestamp(date.into()).ok()?
        }
    };
    let micros = u64::try_from(moment.as_microsecond()).ok()?;
    (micros <= Timestamp::MAX.as_unix_micros()).then(|| Timestamp::from_unix_micros(micros))
}

fn needs_periods(what: &str) -> Error {
    Error::invalid(format!(
        "{what} needs a quota in fixed or calendar windows, such as one per month"
    ))
}
