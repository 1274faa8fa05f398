//! Per-request data: the request's attributes, its body, and the results of its limit checks.

pub(crate) mod bill;
pub(crate) mod body;
pub(crate) mod budget;
pub(crate) mod call_headers;
pub(crate) mod dialect;
pub(crate) mod facts;
pub(crate) mod fields;
pub(crate) mod fingerprint;
pub(crate) mod form;
pub(crate) mod inquiry;
pub(crate) mod json;
pub(crate) mod limits;
pub(crate) mod listener;
pub(crate) mod passage;
pub(crate) mod proxy_context;
pub(crate) mod reading;
pub(crate) mod words;
