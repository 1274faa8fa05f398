//! A policy, validated and compiled once, so that a request finds its rules in one look-up.

pub(crate) mod apart;
pub(crate) mod charge;
pub(crate) mod client_ip;
pub(crate) mod context;
pub(crate) mod covering;
pub(crate) mod crowding;
pub(crate) mod file;
pub(crate) mod foreign;
pub(crate) mod index;
pub(crate) mod key;
pub(crate) mod key_format;
pub(crate) mod label;
pub(crate) mod limit;
pub(crate) mod matcher;
pub(crate) mod metering;
pub(crate) mod names;
pub(crate) mod networks;
pub(crate) mod overrides;
pub(crate) mod pattern;
pub(crate) mod route;
pub(crate) mod rules;
pub(crate) mod size;
pub(crate) mod source;
pub(crate) mod spelling;
pub(crate) mod tier;
pub(crate) mod warnings;
