//! The limits of all stages of a request, merged into one set of headers.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use catraca::{Decision, Limit, LimitStatus, Timestamp, Verdict};
use http::{HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::plan::limit::RateRule;
use crate::policy::document::Dialect;
use crate::refusal::{Refusal, RefusalKind};

const DRAFT_6: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-limit"),
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("ratelimit-reset"),
];
const X_RATELIMIT: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];
const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// The largest integer of a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// What each limit said about this request. Handlers find it among the request's extensions.
///
/// ```
/// use axum::Extension;
/// use catraca_axum::Limits;
///
/// async fn usage(Extension(limits): Extension<Limits>) -> String {
///     limits.iter().map(|(rule, status)| format!("{rule}: {} left\n", status.remaining())).collect()
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub(crate) readings: SmallVec<[Reading; 1]>,
    /// Tells a gate that it has seen the request already.
    pub(crate) gate: usize,
    /// An idempotency rule covers the request, which came without its optional key.
    pub(crate) lacks_key: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub rule: Arc<str>,
    pub status: LimitStatus,
    pub window: Duration,
    pub at: Timestamp,
}

impl Reading {
    fn refuses(&self) -> bool {
        matches!(self.status.verdict(), Verdict::Denied | Verdict::NeverFits)
    }

    fn gravity(&self) -> (bool, Duration) {
        (
            self.status.verdict() == Verdict::NeverFits,
            self.status.retry_after(),
        )
    }
}

impl Limits {
    /// Each limit that applied, by name, shadow ones included.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &LimitStatus)> {
        self.readings
            .iter()
            .map(|reading| (&*reading.rule, &reading.status))
    }

    /// The limit of this name, if it applied.
    pub fn get(&self, rule: &str) -> Option<&LimitStatus> {
        self.iter()
            .find(|(name, _)| *name == rule)
            .map(|(_, status)| status)
    }

    /// Adds a stage's decision on these limits, and returns any refusal.
    #[inline(always)]
    pub(crate) fn note<'r>(
        &mut self,
        limits: impl IntoIterator<Item = (&'r RateRule, &'r Limit)>,
        decision: &Decision,
    ) -> Result<(), Refusal> {
        let at = decision.decided_at();
        for ((rule, limit), status) in limits.into_iter().zip(decision.limits()) {
            let window = limit.rate_at(at).0.window();
            // The headers read the level several times, so it is worked out once.
            let status = status.revised(status.verdict(), status.level());
            self.readings.push(Reading {
                rule: rule.name.clone(),
                status,
                window,
                at,
            });
        }
        if decision.is_allowed() {
            Ok(())
        } else {
            self.refusal().map_or(Ok(()), Err)
        }
    }

    pub(crate) fn revise(&mut self, rule: &str, status: LimitStatus, at: Timestamp) {
        for reading in self
            .readings
            .iter_mut()
            .filter(|reading| *reading.rule == *rule)
        {
            (reading.status, reading.at) = (status, at);
        }
    }

    /// Shadow limits and those that failed open have nothing to tell a caller.
    fn shown(&self) -> impl Iterator<Item = &Reading> {
        self.readings
            .iter()
            .filter(|it| !it.status.is_shadow() && it.status.verdict() != Verdict::Unchecked)
    }

    /// When a retry passes every stage that ran. An earlier stage may have spent its last unit on this request.
    pub(crate) fn longest_wait(&self) -> Duration {
        self.shown()
            .map(|reading| reading.status.retry_after())
            .max()
            .unwrap_or_default()
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let mut refusing: SmallVec<[_; 4]> =
            self.shown().filter(|reading| reading.refuses()).collect();
        refusing.sort_by_key(|reading| std::cmp::Reverse(reading.gravity()));
        let Reading { status, window, .. } = refusing.first()?;
        let quota = format!(
            "the limit of {} in {} seconds",
            status.limit(),
            whole_seconds(*window)
        );
        let refusal = match status.verdict() {
            Verdict::NeverFits => Refusal::of(
                RefusalKind::NeverFits,
                format!("this request costs more than {quota}"),
            ),
            _ => Refusal::of(RefusalKind::RateLimited, format!("{quota} is used up"))
                .with_retry_after(self.longest_wait()),
        };
        Some(
            refusing
                .iter()
                .fold(refusal, |refusal, reading| refusal.by_rule(&reading.rule)),
        )
    }

    /// `retry_after` is what a 429 tells the caller.
    #[inline]
    pub(crate) fn write(
        &self,
        dialect: Dialect,
        retry_after: Option<Duration>,
        mut set: impl FnMut(HeaderName, HeaderValue),
    ) {
        let refusing = self
            .shown()
            .filter(|reading| reading.refuses())
            .max_by_key(|reading| reading.gravity());
        let scarcest = |it: &&Reading| {
            (
                it.status.remaining(),
                std::cmp::Reverse(it.status.next_unit_after()),
            )
        };
        let Some(chosen) = refusing.or_else(|| self.shown().min_by_key(scarcest)) else {
            return;
        };
        let reset = |reading: &Reading| match retry_after {
            Some(wait) if std::ptr::eq(reading, chosen) => wait,
            _ if reading.status.verdict() == Verdict::Denied => reading.status.retry_after(),
            _ => reading.status.next_unit_after(),
        };
        let (names, reset) = match dialect {
            Dialect::None => return,
            Dialect::Draft6 => (DRAFT_6, whole_seconds(reset(chosen))),
            Dialect::XRateLimit => (
                X_RATELIMIT,
                (chosen.at + reset(chosen))
                    .as_unix_micros()
                    .div_ceil(1_000_000),
            ),
            Dialect::Draft8 => {
                set(
                    RATELIMIT_POLICY,
                    self.list(|it| [('q', it.status.limit()), ('w', whole_seconds(it.window))]),
                );
                return set(
                    RATELIMIT,
                    self.list(|it| {
                        [
                            ('r', it.status.remaining()),
                            ('t', whole_seconds(reset(it))),
                        ]
                    }),
                );
            }
        };
        let values = [
            number(chosen.status.limit()),
            number(chosen.status.remaining()),
            number(reset),
        ];
        names
            .into_iter()
            .zip(values)
            .for_each(|(name, value)| set(name, value));
    }

    fn list(&self, parameters: impl Fn(&Reading) -> [(char, u64); 2]) -> HeaderValue {
        let item = |reading: &Reading| {
            let parameters = parameters(reading)
                .map(|(name, value)| format!(";{name}={}", value.min(MAX_INTEGER)));
            format!("\"{}\"{}", reading.rule, parameters.concat())
        };
        self.shown()
            .map(item)
            .collect::<Vec<_>>()
            .join(", ")
            .try_into()
            .expect("rule names are plain ASCII")
    }
}

/// Allocates once, where `HeaderValue::from` does twice, and not at all for the usual figures.
#[inline]
fn number(value: u64) -> HeaderValue {
    static SMALL: LazyLock<String> =
        LazyLock::new(|| (0..10_000).map(|value| format!("{value:4}")).collect());
    match usize::try_from(value) {
        Ok(small @ ..10_000) => {
            HeaderValue::from_static(SMALL[small * 4..][..4].trim_ascii_start())
        }
        _ => HeaderValue::from_str(itoa::Buffer::new().format(value))
            .expect("digits are a valid value"),
    }
}

pub(crate) fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs()
        .saturating_add((wait.subsec_nanos() > 0).into())
}
