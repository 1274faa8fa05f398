//! The attributes that a rule reads from a request, and the conditions on them.

pub(crate) mod allowed;
pub(crate) mod client_ip;
pub(crate) mod label;
pub(crate) mod matcher;
pub(crate) mod networks;
pub(crate) mod overrides;
pub(crate) mod source;
