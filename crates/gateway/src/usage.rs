//! Extracts the usage that a response reports. This module does no I/O, and its memory use does not grow with the size
//! of the response.

pub(crate) mod events;
pub(crate) mod findings;
pub(crate) mod hiding;
pub(crate) mod json;
pub(crate) mod presets;
pub(crate) mod reader;
pub(crate) mod terms;
pub(crate) mod tokens;
