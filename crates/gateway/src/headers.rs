//! Which headers the gateway forwards, and which it adds.

use std::net::IpAddr;

use catraca_tower::ClaimHandle;
use catraca_tower::proxy::CallId;
use http::header::{CONNECTION, CONTENT_TYPE, COOKIE, Entry, HOST, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::header_names::{begins_like, is_like, remove_where};
use crate::settings::Settings;

const OWN: &str = "catraca-";
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// Request headers that are never forwarded. hyper answers `Expect` itself, and the others override the HTTP method.
const NEVER_SENT: [&str; 4] = [
    "expect",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The other end of a caller's connection.
pub(crate) struct Peer {
    address: IpAddr,
    text: HeaderValue,
}

impl Peer {
    pub fn new(address: IpAddr) -> Self {
        let address = address.to_canonical();
        let text = address
            .to_string()
            .try_into()
            .expect("an address is visible ASCII");
        Self { address, text }
    }
}

/// Removes every request header that a caller may not send to the upstream.
pub(crate) fn clean_request(headers: &mut HeaderMap, peer: &Peer, settings: &Settings) {
    let is_trusted = settings.outline.trusts(peer.address);
    let is_of_a_proxy = |name: &str| {
        begins_like(name, "x-forwarded-")
            || [
                "forwarded",
                "x-real-ip",
                settings.outline.forwarding_header(),
            ]
            .iter()
            .any(|it| is_like(name, it))
    };
    // Drop other spellings of a header that the gate reads, since the upstream might read one of those instead.
    let is_twin = |name: &str| {
        settings.headers_read.iter().any(|it| is_like(name, it))
            && !settings.headers_read.iter().any(|it| it == name)
    };
    let is_passed_by_a_proxy = |name: &str| {
        is_trusted && (!name.contains(['_', '.']) || name == settings.outline.forwarding_header())
    };

    // `Connection` may not remove a header that the gate reads: the upstream must see what the gate has checked.
    remove_named_by_connection(headers, &settings.headers_read);
    remove_where(headers, |name| {
        begins_like(name, OWN)
            || HOP_BY_HOP
                .iter()
                .chain(&NEVER_SENT)
                .any(|it| is_like(name, it))
            || is_of_a_proxy(name) && !is_passed_by_a_proxy(name)
            || is_twin(name)
    });
}

pub(crate) fn clean_response(headers: &mut HeaderMap) {
    remove_named_by_connection(headers, &[]);
    remove_where(headers, |name| {
        begins_like(name, OWN) || HOP_BY_HOP.contains(&name) || CallId::is_call_header(name)
    });
}

pub(crate) fn remove_own(headers: &mut HeaderMap) {
    remove_where(headers, |name| begins_like(name, OWN));
}

/// Appends the peer to `X-Forwarded-For`, and sets `X-Forwarded-Host` and `X-Forwarded-Proto` unless a trusted proxy
/// has already set them.
pub(crate) fn add_forwarding(headers: &mut HeaderMap, peer: &Peer) {
    if headers.append(&FORWARDED_FOR, peer.text.clone()) {
        join(headers, &FORWARDED_FOR, ", ");
    }
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(&FORWARDED_HOST).or_insert(host);
    }
    headers
        .entry(&FORWARDED_PROTO)
        .or_insert(HeaderValue::from_static("http"));
}

pub(crate) fn add_attributes<'a>(
    headers: &mut HeaderMap,
    attributes: impl Iterator<Item = (&'a str, &'a str)>,
) {
    for (name, value) in attributes.filter(|(name, _)| is_sent(name)) {
        let name = HeaderName::try_from(format!("{OWN}{}", name.replace('_', "-")));
        let value = HeaderValue::try_from(utf8_percent_encode(value, ESCAPED).to_string());
        if let (Ok(name), Ok(value)) = (name, value) {
            headers.insert(name, value);
        }
    }
}

/// Whether a caller attribute is sent upstream as a header. The credential is not, nor is an attribute whose header
/// would collide with one of the gateway's own. Any new gateway header must begin with `Catraca-Gateway-`.
fn is_sent(attribute: &str) -> bool {
    let name = attribute.to_ascii_lowercase();
    let is_withheld = ["api-key", "attempt", "call-id", "downstream-key"]
        .iter()
        .any(|it| is_like(&name, it));
    !is_withheld && !begins_like(&name, "gateway-")
}

pub(crate) fn add_call_id(headers: &mut HeaderMap, id: CallId) {
    headers.insert(
        const { HeaderName::from_static("catraca-call-id") },
        id.into_header_value(),
    );
}

pub(crate) fn add_claim(headers: &mut HeaderMap, claim: &ClaimHandle) {
    headers.insert(
        const { HeaderName::from_static("catraca-attempt") },
        claim.attempt().into(),
    );
    if let Ok(key) = claim.downstream_key().try_into() {
        headers.insert(
            const { HeaderName::from_static("catraca-downstream-key") },
            key,
        );
    }
}

/// Merges the `Cookie` headers into one. HTTP/2 allows a header per cookie, but HTTP/1 does not.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    join(headers, &COOKIE, "; ");
}

/// Whether a header that is a list, such as `Connection`, has `token`.
pub(crate) fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|it| it.eq_ignore_ascii_case(token.as_bytes()))
}

pub(crate) fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, &UPGRADE, "websocket") && has_token(headers, &CONNECTION, "upgrade")
}

pub(crate) fn add_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Whether the content type is gRPC. gRPC-Web does not count, since it does not need HTTP/2.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(CONTENT_TYPE)
        .and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

fn join(headers: &mut HeaderMap, name: &HeaderName, separator: &str) {
    if let Entry::Occupied(mut entry) = headers.entry(name)
        && entry.iter().nth(1).is_some()
    {
        let values: Vec<&[u8]> = entry.iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::try_from(values.join(separator.as_bytes()));
        entry.insert(joined.expect("each part is a valid value"));
    }
}

fn tokens<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|it| *it == b','))
        .map(<[u8]>::trim_ascii)
}

fn remove_named_by_connection(headers: &mut HeaderMap, kept: &[String]) {
    let named = tokens(headers, &CONNECTION).filter(|it| !it.eq_ignore_ascii_case(b"keep-alive"));
    let named: Vec<HeaderName> = named
        .filter_map(|it| HeaderName::from_bytes(it).ok())
        .collect();
    let is_kept = |name: &HeaderName| *name == HOST || kept.iter().any(|it| it == name.as_str());
    for name in named.iter().filter(|it| !is_kept(it)) {
        headers.remove(name);
    }
}
