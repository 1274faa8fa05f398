//! The access log: the contents of each line, and the writer that outputs them.

pub(crate) mod line;
pub(crate) mod writer;
