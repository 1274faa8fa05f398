//! One request through the stages, for any framework.

pub(crate) mod claim;
pub(crate) mod keyed;
pub(crate) mod limits;
pub(crate) mod recording;
pub(crate) mod replay;
pub(crate) mod state;
