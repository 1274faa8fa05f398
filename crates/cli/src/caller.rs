//! A caller, as `ATTRIBUTE=VALUE` words.

use std::net::IpAddr;
use std::str::FromStr;

use catraca_http::{Caller, Inquiry};

#[derive(Clone)]
pub enum Attribute {
    Ip(IpAddr),
    OfCaller(&'static str, String),
    OfRequest(String, String),
}

impl FromStr for Attribute {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.split_once('=') {
            None | Some(("", _) | (_, "")) => Err("write it like account=acme"),
            // A listing shows an IPv6 client with its prefix.
            Some(("ip", client)) => {
                let address = client.split('/').next().unwrap_or_default();
                address
                    .parse()
                    .map(Self::Ip)
                    .map_err(|_| "it is not an IP address")
            }
            Some((name, value)) if name.contains('.') => {
                Ok(Self::OfRequest(name.into(), value.into()))
            }
            // A caller's names are static, and these last as long as the command.
            Some((name, value)) => Ok(Self::OfCaller(String::leak(name.into()), value.into())),
        }
    }
}

pub fn inquiry(attributes: &[Attribute]) -> Inquiry {
    let mut caller = Caller::new();
    for attribute in attributes {
        if let Attribute::OfCaller(name, value) = attribute {
            caller = caller.with(name, value);
        }
    }

    let mut inquiry = Inquiry::new(caller);
    for attribute in attributes {
        inquiry = match attribute {
            Attribute::Ip(address) => inquiry.ip(*address),
            Attribute::OfRequest(name, value) => inquiry.with(name, value),
            Attribute::OfCaller(..) => inquiry,
        };
    }
    inquiry
}
