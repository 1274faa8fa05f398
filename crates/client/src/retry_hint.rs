//! How long a response says to wait.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName};

/// A smaller `X-RateLimit-Reset` is seconds from now, as some APIs send it.
const UNIX_TIME_FROM: Duration = Duration::from_secs(1_000_000_000);
/// From here on it is Unix time in milliseconds.
const UNIX_MILLIS_FROM: Duration = Duration::from_secs(1_000_000_000_000);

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

/// The longest wait that `RateLimit-Reset`, `X-RateLimit-Reset` or `RateLimit` gives, or one for a unit.
fn until_reset(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let since_epoch = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let from_now = |reset: Duration| {
        if reset < UNIX_TIME_FROM {
            reset
        } else if reset < UNIX_MILLIS_FROM {
            reset.saturating_sub(since_epoch)
        } else {
            (reset / 1000).saturating_sub(since_epoch)
        }
    };

    let plain = values(headers, "ratelimit-reset").filter_map(fractional_seconds);
    let legacy = values(headers, "x-ratelimit-reset")
        .filter_map(fractional_seconds)
        .map(from_now);
    let structured = scarcest(values(headers, "ratelimit"));
    let dictionary = values(headers, "ratelimit").filter_map(reset_member);
    let waits = plain.chain(legacy).chain(structured).chain(dictionary);
    waits.chain(by_unit(headers)).max()
}

/// From `x-ratelimit-reset-UNIT`: the longest wait of the units that have run out or, if none has, of all.
fn by_unit(headers: &HeaderMap) -> Option<Duration> {
    let mut units = Vec::new();
    for name in headers.keys().map(HeaderName::as_str) {
        let Some(unit) = name.strip_prefix("x-ratelimit-reset-") else {
            continue;
        };
        let has_run_out =
            values(headers, &format!("x-ratelimit-remaining-{unit}")).any(|it| it == "0");
        let waits =
            values(headers, name).filter_map(|it| fractional_seconds(it).or_else(|| length(it)));
        units.extend(waits.map(|wait| (has_run_out, wait)));
    }
    units.into_iter().max().map(|(_, wait)| wait)
}

/// From `limit=10, remaining=0, reset=3`, as draft 7 writes it.
fn reset_member(line: &str) -> Option<Duration> {
    let members: sfv::Dictionary = sfv::Parser::new(line).parse().ok()?;
    let sfv::ListEntry::Item(reset) = members.get(sfv::key_ref("reset"))? else {
        return None;
    };
    let seconds = reset.bare_item.as_integer()?.try_into().ok()?;
    Some(Duration::from_secs(seconds))
}

/// Such as `20ms` or `6m0s`.
fn length(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

fn fractional_seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let nanos = seconds(&format!("{fraction:0<9.9}"))?.as_secs();
    Some(seconds(whole)?.saturating_add(Duration::from_nanos(nanos)))
}

/// Each value of the header that is text, trimmed.
fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers
        .get_all(name)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .map(str::trim)
}

fn date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

/// Whether a problem document, or an envelope like OpenAI's, says that no wait can help, as Catraca's does for a cost above the limit.
pub(crate) fn never_fits(body: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(body)
        .is_ok_and(|it| it["code"] == "never_fits" || it["error"]["code"] == "never_fits")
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
