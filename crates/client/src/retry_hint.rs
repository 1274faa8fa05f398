//! How long a response says to wait.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

/// A smaller `X-RateLimit-Reset` is seconds from now, as some APIs send it.
const UNIX_TIME_FROM: Duration = Duration::from_secs(1_000_000_000);

/// `Retry-After` if it can be read. Otherwise, if a limit refused the request, the time until its reset.
pub(crate) fn wait(headers: &HeaderMap, limited: bool, now: SystemTime) -> Option<Duration> {
    // A moment is on the server's clock, which may not be ours.
    let now = values(headers, "date").find_map(date).unwrap_or(now);

    match retry_after(headers, now) {
        Some(wait) => Some(wait),
        None if limited => until_reset(headers, now),
        None => None,
    }
}

/// The longest `Retry-After`, each of which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let until = |time: SystemTime| time.duration_since(now).unwrap_or_default();
    values(headers, "retry-after")
        .filter_map(|text| seconds(text).or_else(|| date(text).map(until)))
        .max()
}

/// The longest wait that `RateLimit-Reset`, `X-RateLimit-Reset` or `RateLimit` gives.
fn until_reset(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let since_epoch = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let from_now = |reset: Duration| {
        if reset < UNIX_TIME_FROM {
            reset
        } else {
            reset.saturating_sub(since_epoch)
        }
    };

    let plain = values(headers, "ratelimit-reset").filter_map(seconds);
    let legacy = values(headers, "x-ratelimit-reset")
        .filter_map(seconds)
        .map(from_now);
    let structured = scarcest(values(headers, "ratelimit"));
    plain.chain(legacy).chain(structured).max()
}

/// Each value of the header that is text, trimmed.
fn values<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    headers
        .get_all(name)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .map(str::trim)
}

fn date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

/// Whether a problem document says that no wait can help, as Catraca's does for a cost above the limit.
pub(crate) fn never_fits(body: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(body)
        .is_ok_and(|problem| problem["code"] == "never_fits")
}

/// Digits of any length: a number too large to hold is still a wait.
fn seconds(text: &str) -> Option<Duration> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| Duration::from_secs(text.parse().unwrap_or(u64::MAX)))
}

/// The longest wait among the items of `RateLimit` that have the least remaining.
fn scarcest<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let entries = lines
        .filter_map(|line| sfv::Parser::new(line).parse::<sfv::List>().ok())
        .flatten();
    let limits = entries.filter_map(|entry| {
        let sfv::ListEntry::Item(item) = entry else {
            return None;
        };
        let number = |name| u64::try_from(item.params.get(sfv::key_ref(name))?.as_integer()?).ok();
        let remaining = number("r")?;
        let wait = number("t")?;
        Some((std::cmp::Reverse(remaining), wait))
    });

    limits.max().map(|(_, wait)| Duration::from_secs(wait))
}
