//! The access log: what one line says, and how lines are written.

pub(crate) mod line;
pub(crate) mod writer;
