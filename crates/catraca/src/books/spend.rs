use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use catraca_core::__private::{from_jiff, micros};
use serde::Serialize;

use super::amount::Amount;
use super::selection::{Selection, Selects, period, time_zone};
use super::store::{Charges, Sum};
use crate::label::storable;
use crate::{Error, Timestamp};

const DEFAULT_LIMIT: usize = 100;
const MAX_GROUPS: usize = 16;

/// Selects the charges of a balance to sum, and how to group them. A refund counts on the day when it was made.
///
/// ```
/// use std::time::Duration;
/// use catraca::books::SpendQuery;
///
/// let today = SpendQuery::new("credit").since(Duration::from_secs(86_400)).by(["account", "body.model"]);
/// let daily = SpendQuery::new("credit").subject([("account", "acme")]).by(["day"]).time_zone("Europe/Lisbon");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SpendQuery {
    balance: String,
    selection: Selection,
    since: Duration,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    positions: Range<i64>,
    by: Vec<String>,
    time_zone: String,
    limit: usize,
}

/// What one subject was charged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Spend {
    /// The subject's attributes, or the attributes that the query groups by.
    pub subject: BTreeMap<String, String>,
    /// The number of charges.
    pub calls: u64,
    /// The sum of the charges, minus refunds.
    pub amount: Amount,
}

impl SpendQuery {
    /// Selects the 100 subjects that were charged most in `balance`.
    pub fn new(balance: &str) -> Self {
        Self {
            balance: storable(balance),
            selection: Selection::default(),
            since: Duration::MAX,
            from: None,
            to: None,
            positions: 0..i64::MAX,
            by: Vec::new(),
            time_zone: "UTC".into(),
            limit: DEFAULT_LIMIT,
        }
    }

    /// Selects only the charges of the subject that has exactly these attributes. Uses an index.
    pub fn subject(
        self,
        attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let selection = Selection::new(attributes, true);
        Self { selection, ..self }
    }

    /// Selects only the charges of subjects that have at least these attributes.
    pub fn having(
        self,
        attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let selection = Selection::new(attributes, false);
        Self { selection, ..self }
    }

    /// Selects only the charges that are at most `since` old.
    pub fn since(self, since: Duration) -> Self {
        Self { since, ..self }
    }

    /// Selects only the charges made at `time` or later.
    pub fn from(self, time: impl Into<Timestamp>) -> Self {
        let from = Some(time.into());
        Self { from, ..self }
    }

    /// Selects only the charges made before `time`.
    pub fn to(self, time: impl Into<Timestamp>) -> Self {
        let to = Some(time.into());
        Self { to, ..self }
    }

    /// Groups the sums by these attributes of the subject and the label, by `price`, or by `day`. An attribute that
    /// a charge lacks is left out.
    pub fn by(self, attributes: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let by = attributes
            .into_iter()
            .map(|it| storable(it.as_ref()))
            .collect();
        Self { by, ..self }
    }

    /// The IANA time zone in which a `day` begins. The default is UTC.
    pub fn time_zone(self, name: &str) -> Self {
        let time_zone = name.into();
        Self { time_zone, ..self }
    }

    /// The maximum number of sums to return. The default is 100.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    pub(super) fn charges(&self, now: Timestamp) -> Result<Charges, Error> {
        if self.by.len() > MAX_GROUPS {
            return Err(Error::invalid(format!(
                "spend can be grouped by {MAX_GROUPS} attributes at most"
            )));
        }
        let since = now.as_unix_micros().saturating_sub(micros(self.since));
        let mut period = period(self.from, self.to)?;
        period.start = period.start.max(Timestamp::from_unix_micros(since));
        Ok(Charges {
            balance: self.balance.clone(),
            owner: self.selection.owner(),
            subject: self.selection.shown(),
            positions: self.positions.clone(),
            by: self.by.clone(),
            utc_offsets: utc_offsets(&time_zone(&self.time_zone)?, &period, now),
            limit: self.limit.min(i32::MAX as usize),
            period,
        })
    }

    /// Converts the store's sums to `Spend`s, largest first.
    pub(super) fn spends(&self, sums: Vec<Sum>) -> Vec<Spend> {
        let spend = |sum: Sum| Spend {
            calls: sum.calls,
            amount: Amount(-sum.micros.get()),
            subject: self.subject_of(sum.values),
        };
        let mut spends = Vec::from_iter(sums.into_iter().map(spend));
        spends.sort_by_key(|it| Reverse(it.amount));
        spends
    }

    fn subject_of(&self, mut values: Vec<Option<String>>) -> BTreeMap<String, String> {
        if self.by.is_empty() {
            let json = values.pop().flatten().unwrap_or_default();
            return serde_json::from_str(&json).unwrap_or_default();
        }
        let named = self.by.iter().zip(values);
        named
            .filter_map(|(name, value)| Some((name.clone(), value?)))
            .collect()
    }
}

/// The UTC offsets of `zone` within `period`, latest first, so that stores need no time zone support.
fn utc_offsets(
    zone: &jiff::tz::TimeZone,
    period: &Range<Timestamp>,
    now: Timestamp,
) -> Vec<(Timestamp, i32)> {
    let start =
        jiff::Timestamp::from_microsecond(period.start.as_unix_micros() as i64).unwrap_or_default();
    let end = period.end.min(now + Duration::from_secs(86_400));
    let changes = zone
        .following(start)
        .map(|it| (from_jiff(it.timestamp()), it.offset().seconds()));

    let mut offsets = vec![(Timestamp::default(), zone.to_offset(start).seconds())];
    offsets.extend(changes.take_while(|(from, _)| *from < end));
    offsets.reverse();
    offsets
}

impl Selects for SpendQuery {
    fn selection(&mut self) -> &mut Selection {
        &mut self.selection
    }
}

/// The query's balance name, and the attributes that it groups by.
pub fn names_in(query: &SpendQuery) -> (&str, &[String]) {
    (&query.balance, &query.by)
}

/// Restricts `query` to the entries at these journal positions, which bounds its work.
pub fn at_positions(query: SpendQuery, positions: Range<i64>) -> SpendQuery {
    SpendQuery { positions, ..query }
}
