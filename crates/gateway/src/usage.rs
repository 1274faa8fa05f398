//! Reading what a response says that it used. It does no I/O.

pub(crate) mod json;
pub(crate) mod pieces;
pub(crate) mod reader;
pub(crate) mod room;
pub(crate) mod terms;
