//! A caller, as `ATTRIBUTE=VALUE` words.

use std::net::IpAddr;
use std::str::FromStr;

use catraca_http::proxy::Outline;
use catraca_http::{Caller, Inquiry};

#[derive(Clone)]
pub enum Attribute {
    /// With the length of its prefix, since a listing shows an IPv6 client so.
    Ip(IpAddr, Option<u8>),
    OfCaller(String, String),
    OfRequest(String, String),
}

impl FromStr for Attribute {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.split_once('=') {
            None | Some(("", _) | (_, "")) => Err("write it like account=acme"),
            Some(("ip", client)) => read_ip(client).ok_or("it is not an IP address"),
            Some((name, value)) if name.contains('.') => {
                Ok(Self::OfRequest(name.into(), value.into()))
            }
            Some((name, value)) => Ok(Self::OfCaller(name.into(), value.into())),
        }
    }
}

fn read_ip(text: &str) -> Option<Attribute> {
    let (address, prefix) = match text.split_once('/') {
        Some((address, prefix)) => (address, Some(prefix.parse().ok()?)),
        None => (text, None),
    };
    Some(Attribute::Ip(address.parse().ok()?, prefix))
}

/// A range that is not exactly one client would stand for its first client alone.
pub fn check_ranges(attributes: &[Attribute], policy: &Outline) -> anyhow::Result<()> {
    for attribute in attributes {
        let Attribute::Ip(address, Some(prefix)) = attribute else {
            continue;
        };
        let of_a_client = match address.to_canonical() {
            IpAddr::V4(_) => 32,
            IpAddr::V6(_) => policy.ipv6_prefix(),
        };
        anyhow::ensure!(
            *prefix == of_a_client,
            "{address}/{prefix} is not one client, which is a /{of_a_client}: name each client, or give the range an override in the policy"
        );
    }
    Ok(())
}

pub fn inquiry(attributes: &[Attribute]) -> Inquiry {
    let mut caller = Caller::new();
    for attribute in attributes {
        if let Attribute::OfCaller(name, value) = attribute {
            caller = caller.with_all([(name.clone(), value.clone())]);
        }
    }

    let mut inquiry = Inquiry::new(caller);
    for attribute in attributes {
        inquiry = match attribute {
            Attribute::Ip(address, _) => inquiry.ip(*address),
            Attribute::OfRequest(name, value) => inquiry.with(name, value),
            Attribute::OfCaller(..) => inquiry,
        };
    }
    inquiry
}
