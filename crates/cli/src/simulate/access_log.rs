//! A line in the combined or the common format:
//!
//! ```text
//! 203.0.113.9 - acme [31/Jan/2030:09:00:00 +0000] "GET /a?b=1 HTTP/1.1" 200 512 "REFERER" "AGENT"
//! ```
//!
//! nginx's `main` format adds `"X-FORWARDED-FOR"`.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use catraca_http::simulation::LoggedRequest;
use catraca_http::{Caller, Inquiry};
use jiff::Timestamp;

const NEITHER: &str =
    "it is neither JSON nor in the combined format: convert a CSV file or any other to JSON lines";

pub fn parse(line: &str) -> Result<(Timestamp, LoggedRequest)> {
    let (client, rest) = line.split_once(" [").context(NEITHER)?;
    let (time, rest) = rest.split_once("] ").context(NEITHER)?;
    let (request, rest) = quoted(rest).context(NEITHER)?;
    let mut words = rest.trim_start().splitn(3, ' ');
    let status = words
        .next()
        .and_then(|it| it.parse().ok())
        .context("it has no status")?;

    let mut inquiry = who(client)?;
    let mut rest = words.nth(1).unwrap_or_default();
    for header in [
        "header.referer",
        "header.user-agent",
        "header.x-forwarded-for",
    ] {
        let Some((value, after)) = quoted(rest) else {
            break;
        };
        if value != "-" {
            inquiry = inquiry.with(header, value);
        }
        rest = after;
    }

    let mut words = request.split(' ');
    let (Some(method), Some(target)) = (words.next(), words.next()) else {
        bail!("{request:?} is not a request");
    };
    let at = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time);
    let at = at
        .ok()
        .with_context(|| format!("{time:?} is not a time such as 31/Jan/2030:09:00:00 +0000"))?;
    Ok((at, request_for(method, target, inquiry)?.status(status)))
}

/// Builds the request for a logged method and target. The target may be an absolute URL, as some proxies log it.
pub fn request_for(method: &str, target: &str, inquiry: Inquiry) -> Result<LoggedRequest> {
    let is_method = !method.is_empty()
        && method
            .bytes()
            .all(|it| it.is_ascii_alphabetic() || it == b'-');
    ensure!(is_method, "{method:?} is not a method");
    let path = match target.split_once("://") {
        _ if target.starts_with('/') || target == "*" => target,
        Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
        None => bail!("{target:?} is not a path"),
    };
    Ok(LoggedRequest::new(
        &method.to_ascii_uppercase(),
        path,
        inquiry,
    ))
}

/// Parses the caller and their IP address from `ADDRESS IDENT USER`.
fn who(client: &str) -> Result<Inquiry> {
    let [address, _, user] = client.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        bail!(NEITHER);
    };
    let inquiry = Inquiry::new(match user {
        "-" | "\"\"" => Caller::anonymous(),
        account => Caller::new().account(account),
    });
    if matches!(address, "-" | "unix:") {
        return Ok(inquiry);
    }
    let ip = address.parse::<IpAddr>().ok();
    Ok(inquiry
        .ip(ip.with_context(|| format!("it begins with {address:?}, which is not an IP address"))?))
}

/// Splits `text` into the contents of its leading quoted string, and the rest.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start().strip_prefix('"')?;
    let mut bytes = text.bytes().enumerate();
    while let Some((place, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => return Some((&text[..place], &text[place + 1..])),
            _ => {}
        }
    }
    None
}
