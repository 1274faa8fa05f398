//! The client's address. A forwarding header counts only from a trusted proxy, and is read from the right, because
//! everything left of what trusted hops added is the client's own word.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv6Net};

use crate::head::Head;

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct ClientIp {
    pub trusted: Vec<IpNet>,
    pub header: ForwardingHeader,
    pub ipv6_prefix: u8,
}

#[doc(hidden)]
#[derive(Clone, Debug)]
pub enum ForwardingHeader {
    XForwardedFor,
    Forwarded,
    /// One address, set by the nearest proxy.
    Named(http::HeaderName),
}

impl ClientIp {
    pub fn of(&self, head: &dyn Head) -> Option<IpAddr> {
        let mut client = head.peer()?.to_canonical();
        let trusted = |address: IpAddr| self.trusted.iter().any(|net| net.contains(&address));
        if !trusted(client) {
            return Some(client);
        }
        let name = match &self.header {
            ForwardingHeader::XForwardedFor => "x-forwarded-for",
            ForwardingHeader::Forwarded => "forwarded",
            ForwardingHeader::Named(name) => name.as_str(),
        };
        for hop in head
            .header_values(name)
            .into_iter()
            .rev()
            .flat_map(|line| split_from_right(line, b','))
        {
            let node = if let ForwardingHeader::Forwarded = self.header {
                for_parameter(hop)
            } else {
                Some(hop)
            };
            // An unreadable address counts as the hop that reported it.
            let Some(address) = node.and_then(address) else {
                break;
            };
            client = address;
            if !trusted(client) || matches!(self.header, ForwardingHeader::Named(_)) {
                break;
            }
        }
        Some(client)
    }

    /// The subject under which an address is counted. One IPv6 customer has a whole prefix.
    pub(crate) fn subject(&self, address: IpAddr) -> IpText {
        let mut text = IpText {
            bytes: [0; 44],
            length: 0,
        };
        match address {
            IpAddr::V4(address) => {
                for octet in address.octets() {
                    let digits = [octet / 100, octet / 10 % 10, octet % 10];
                    for digit in &digits[usize::from(octet < 100) + usize::from(octet < 10)..] {
                        text.bytes[text.length] = b'0' + digit;
                        text.length += 1;
                    }
                    text.bytes[text.length] = b'.';
                    text.length += 1;
                }
                text.length -= 1;
            }
            IpAddr::V6(address) => {
                let mut rest = &mut text.bytes[..];
                let _ = write!(
                    rest,
                    "{}",
                    Ipv6Net::new_assert(address, self.ipv6_prefix).trunc()
                );
                text.length = 44 - rest.len();
            }
        }
        text
    }
}

/// An address as text, without the allocation and the formatter that would double the cost of a limit by IP.
#[derive(Debug)]
pub(crate) struct IpText {
    bytes: [u8; 44],
    length: usize,
}

impl IpText {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }
}

/// Splits outside quotes. Going from the right, no quote that the client left open can swallow a later hop.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut quoted) = (rest.take()?, false);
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

fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    let with_port = || node.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let bare = node.trim_start_matches('[').trim_end_matches(']');
    bare.parse()
        .ok()
        .or_else(with_port)
        .map(|address: IpAddr| address.to_canonical())
}
