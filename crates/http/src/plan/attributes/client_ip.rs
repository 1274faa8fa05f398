//! Finds the client's address. A forwarding header is used only if it comes from a trusted proxy. It is read
//! from the right, because the client controls everything to the left of what trusted hops added.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr};

use arrayvec::ArrayString;
use ipnet::{IpNet, Ipv6Net};

use crate::head::Head;
use crate::plan::attributes::networks::Networks;

/// The placeholder address for a proxy on a Unix socket, used if that proxy reports no client either.
const UNIX_PEER: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
/// CloudFront's header. Its value always ends in a port, and has no brackets around an IPv6 address.
const CLOUDFRONT: &str = "cloudfront-viewer-address";

/// How a policy finds the client behind its proxies.
#[derive(Debug)]
pub struct ClientIp {
    trusted: Networks,
    /// A peer without an address is a trusted proxy.
    pub(crate) trusts_unix: bool,
    header: ForwardingHeader,
    ipv6_prefix: u8,
}

/// Where trusted proxies write the client's address.
#[derive(Clone, Debug)]
pub enum ForwardingHeader {
    /// A list of addresses, to which each proxy adds one.
    XForwardedFor,
    /// A list of hops in the format of RFC 7239.
    Forwarded,
    /// One address, set by the nearest proxy.
    Named(http::HeaderName),
}

/// A client's address as text. The longest is a full IPv6 address with its prefix length.
pub(crate) type ClientText = ArrayString<43>;

/// The client behind the trusted proxies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub address: IpAddr,
    /// The address before any NAT64 prefix is removed.
    pub as_seen: IpAddr,
    ipv6_prefix: u8,
}

impl Client {
    /// The address under which the client is counted: one IPv6 customer has a whole prefix.
    #[inline]
    pub fn network(self) -> IpAddr {
        match self.address {
            IpAddr::V4(_) => self.address,
            IpAddr::V6(address) => Ipv6Net::new_assert(address, self.ipv6_prefix)
                .network()
                .into(),
        }
    }

    /// The client's [`network`](Self::network) as the subject of a counter.
    pub fn subject(self) -> ClientText {
        let mut text = ClientText::new();
        match self.address {
            // Formatted by hand, because `fmt` would take a tenth of the cost in the `counted-address` benchmark.
            IpAddr::V4(address) => {
                for (place, octet) in address.octets().into_iter().enumerate() {
                    if place > 0 {
                        text.push('.');
                    }
                    if octet >= 100 {
                        text.push(char::from(b'0' + octet / 100));
                    }
                    if octet >= 10 {
                        text.push(char::from(b'0' + octet / 10 % 10));
                    }
                    text.push(char::from(b'0' + octet % 10));
                }
            }
            IpAddr::V6(_) => {
                write!(text, "{}/{}", self.network(), self.ipv6_prefix).expect("the longest fits");
            }
        }
        text
    }
}

impl ClientIp {
    /// `ipv6_prefix` is at most 128.
    pub fn new(trusted: Vec<IpNet>, header: ForwardingHeader, ipv6_prefix: u8) -> Self {
        Self {
            trusted: Networks::new(trusted),
            trusts_unix: false,
            header,
            ipv6_prefix,
        }
    }

    /// The client's address, if the request has any.
    pub fn of(&self, head: &dyn Head) -> Option<IpAddr> {
        let mut client = match head.peer().map(|peer| peer.to_canonical()) {
            Some(peer) if !self.trusted.contains(peer) => return Some(peer),
            Some(proxy) => proxy,
            None if self.trusts_unix => UNIX_PEER,
            None => return None,
        };

        let lines = head.header_values(self.header.name());
        let hops = lines
            .iter()
            .rev()
            .flat_map(|line| split_from_right(line, b','));
        for hop in hops.filter(|hop| !hop.is_empty()) {
            // If an address cannot be parsed, the hop that reported it counts as the client.
            let Some(address) = self.header.address_in(hop) else {
                break;
            };
            client = address;
            if !self.trusted.contains(client) || matches!(self.header, ForwardingHeader::Named(_)) {
                break;
            }
        }
        Some(client)
    }

    pub(crate) fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted.contains(peer.to_canonical())
    }

    pub(crate) fn header_name(&self) -> &str {
        self.header.name()
    }

    /// The subject under which the client at `address` is counted.
    pub(crate) fn subject_of(&self, address: IpAddr) -> String {
        self.client(address.to_canonical()).subject().to_string()
    }

    pub(crate) fn ipv6_prefix(&self) -> u8 {
        self.ipv6_prefix
    }

    #[inline]
    pub(crate) fn client_of(&self, head: &dyn Head) -> Option<Client> {
        self.of(head).map(|address| self.client(address))
    }

    pub(crate) fn client(&self, address: IpAddr) -> Client {
        Client {
            address: behind_translator(address),
            as_seen: address,
            ipv6_prefix: self.ipv6_prefix,
        }
    }
}

impl ForwardingHeader {
    fn name(&self) -> &str {
        match self {
            Self::XForwardedFor => "x-forwarded-for",
            Self::Forwarded => "forwarded",
            Self::Named(name) => name.as_str(),
        }
    }

    fn address_in(&self, hop: &[u8]) -> Option<IpAddr> {
        match self {
            Self::Forwarded => address(for_parameter(hop)?),
            Self::Named(name) if name == CLOUDFRONT => {
                let port = hop
                    .iter()
                    .rposition(|byte| *byte == b':')
                    .unwrap_or(hop.len());
                address(&hop[..port]).or_else(|| address(hop))
            }
            Self::XForwardedFor | Self::Named(_) => address(hop),
        }
    }
}

/// Splits at each `separator` outside quotes. Scanning from the right means that a quote which the client left
/// open cannot swallow a later hop.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let mut quoted = false;
        for index in (0..text.len()).rev() {
            if text[index] == b'"' && !(quoted && text[..index].ends_with(b"\\")) {
                quoted = !quoted;
            } else if text[index] == separator && !quoted {
                rest = Some(&text[..index]);
                return Some(text[index + 1..].trim_ascii());
            }
        }
        Some(text.trim_ascii())
    })
}

fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let pairs = split_from_right(element, b';').filter_map(|pair| pair.split_at_checked(4));
    pairs
        .filter(|(name, _)| name.eq_ignore_ascii_case(b"for="))
        .map(|(_, node)| node)
        .next()
}

/// Reads an address with or without quotes, brackets, a zone and a port, which RFC 7239 lets a
/// proxy obfuscate.
fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    let host = |text: &str| text.split('%').next()?.parse::<IpAddr>().ok();
    let address = match node.strip_prefix('[') {
        Some(bracketed) => host(bracketed.split(']').next()?),
        None => host(node).or_else(|| host(node.rsplit_once(':')?.0)),
    };
    Some(address?.to_canonical())
}

/// The IPv4 address of a client who comes through NAT64, where all clients share one IPv6 prefix.
fn behind_translator(address: IpAddr) -> IpAddr {
    let IpAddr::V6(address) = address else {
        return address;
    };
    let last_bits = address.to_bits() as u32;
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 1, _, 0, 0, ..] => {
            Ipv4Addr::from_bits(last_bits).into()
        }

        _ => address.into(),
    }
}
