//! The headers that tell a caller about their limits. Each [`Dialect`] is one function here.

use std::cmp::Reverse;
use std::sync::LazyLock;
use std::time::Duration;

use catraca::Verdict;
use http::{HeaderName, HeaderValue};

use crate::policy::document::Dialect;
use crate::refusal::whole_seconds;
use crate::request::reading::Reading;

/// The largest integer of a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// What the headers of one response tell.
struct Report<'a> {
    readings: &'a [Reading],
    /// For the dialects that tell of one limit: the gravest refusal, or else the one with the least left.
    foremost: &'a Reading,
    /// What a 429 tells the caller.
    retry_after: Option<Duration>,
}

/// Gives `set` the headers of `readings` in `dialect`.
#[inline]
pub(crate) fn write(
    dialect: Dialect,
    readings: &[Reading],
    retry_after: Option<Duration>,
    set: impl FnMut(HeaderName, HeaderValue),
) {
    let Some(foremost) = foremost(readings) else {
        return;
    };
    let report = Report {
        readings,
        foremost,
        retry_after,
    };
    match dialect {
        Dialect::Draft6 => report.draft_6(set),
        Dialect::XRateLimit => report.x_ratelimit(set),
        Dialect::Draft8 => report.draft_8(set),
        Dialect::None => {}
    }
}

#[inline]
fn foremost(readings: &[Reading]) -> Option<&Reading> {
    let shown = || readings.iter().filter(|reading| reading.is_in_headers());
    let scarcity = |it: &Reading| (it.status.remaining(), Reverse(it.status.next_unit_after()));
    let gravest = shown()
        .filter(|it| it.refuses())
        .max_by_key(|it| it.gravity());
    gravest.or_else(|| shown().min_by(|one, other| scarcity(one).cmp(&scarcity(other))))
}

/// A header's name, checked when the crate is compiled.
macro_rules! name {
    ($text:literal) => {
        const { HeaderName::from_static($text) }
    };
}

impl Report<'_> {
    #[inline]
    fn draft_6(&self, mut set: impl FnMut(HeaderName, HeaderValue)) {
        let status = &self.foremost.status;
        let reset = whole_seconds(self.reset(self.foremost));
        set(name!("ratelimit-limit"), number(status.limit()));
        set(name!("ratelimit-remaining"), number(status.remaining()));
        set(name!("ratelimit-reset"), number(reset));
    }

    fn x_ratelimit(&self, mut set: impl FnMut(HeaderName, HeaderValue)) {
        let status = &self.foremost.status;
        let reset_at = self.foremost.at + self.reset(self.foremost);
        let reset = reset_at.as_unix_micros().div_ceil(1_000_000);
        set(name!("x-ratelimit-limit"), number(status.limit()));
        set(name!("x-ratelimit-remaining"), number(status.remaining()));
        set(name!("x-ratelimit-reset"), number(reset));
    }

    fn draft_8(&self, mut set: impl FnMut(HeaderName, HeaderValue)) {
        let mut policies = Vec::new();
        let mut levels = Vec::new();
        let mut names = Vec::new();
        for reading in self.readings.iter().filter(|it| it.is_in_headers()) {
            // Two gates may each have a rule of one name.
            let rule = match names.iter().filter(|name| **name == &reading.rule).count() {
                0 => reading.rule.to_string(),
                namesakes => format!("{}/{}", reading.rule, namesakes + 1),
            };
            names.push(&reading.rule);

            let quota = reading.status.limit().min(MAX_INTEGER);
            let window = whole_seconds(reading.window);
            policies.push(format!("\"{rule}\";q={quota};w={window}"));

            let remaining = reading.status.remaining().min(MAX_INTEGER);
            let reset = whole_seconds(self.reset(reading)).min(MAX_INTEGER);
            levels.push(format!("\"{rule}\";r={remaining};t={reset}"));
        }
        set(name!("ratelimit-policy"), list(&policies));
        set(name!("ratelimit"), list(&levels));
    }

    /// When it is worth asking again.
    #[inline]
    fn reset(&self, reading: &Reading) -> Duration {
        match self.retry_after {
            Some(wait) if std::ptr::eq(reading, self.foremost) => wait,
            _ if reading.status.verdict() == Verdict::Denied => reading.status.retry_after(),
            _ => reading.status.next_unit_after(),
        }
    }
}

fn list(items: &[String]) -> HeaderValue {
    let text = items.join(", ");
    text.try_into().expect("rule names are plain ASCII")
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
