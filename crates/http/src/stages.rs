//! One request through the stages, for any framework.

pub(crate) mod answer;
pub(crate) mod charges;
pub(crate) mod claim;
pub(crate) mod entry;
pub(crate) mod keyed;
pub(crate) mod limits;
pub(crate) mod metering;
pub(crate) mod nesting;
pub(crate) mod recording;
pub(crate) mod replay;
pub(crate) mod serve;
pub(crate) mod shared;
pub(crate) mod sizes;
pub(crate) mod state;
pub(crate) mod work;
