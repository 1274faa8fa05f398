//! How long a response says to wait.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

/// A smaller `X-RateLimit-Reset` is seconds from now, as some APIs send it.
const UNIX_TIME_FROM: Duration = Duration::from_secs(1_000_000_000);

/// `Retry-After` if it can be read. Otherwise, if a limit refused the request, the time until its reset.
pub(crate) fn wait(headers: &HeaderMap, limited: bool, now: SystemTime) -> Option<Duration> {
    let values = |name| {
        headers
            .get_all(name)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .map(str::trim)
    };
    let date = |text| httpdate::parse_http_date(text).ok();
    // A moment is on the server's clock, which may not be ours.
    let now = values("date").find_map(date).unwrap_or(now);
    let until = |time: SystemTime| time.duration_since(now).unwrap_or_default();
    let retry_after = values("retry-after")
        .filter_map(|text| seconds(text).or_else(|| date(text).map(until)))
        .max();

    let since_epoch = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let unix = values("x-ratelimit-reset").filter_map(seconds).map(|it| {
        if it < UNIX_TIME_FROM {
            it
        } else {
            it.saturating_sub(since_epoch)
        }
    });
    let resets = values("ratelimit-reset")
        .filter_map(seconds)
        .chain(unix)
        .chain(scarcest(values("ratelimit")));
    retry_after.or(resets.max().filter(|_| limited))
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
        Some((std::cmp::Reverse(number("r")?), number("t")?))
    });
    limits.max().map(|(_, wait)| Duration::from_secs(wait))
}
