//! The seam between this crate and the stores that need I/O. It is not part of the API, and changes in any release.
//!
//! A store implements [`Driver`] for one server, and sends its operations to that server's [`Node`]. The node has the
//! queues, the connections and the health, and hands the driver one [`Batch`] at a time.

pub use crate::error::runtime_stopped;
pub use crate::node::{
    Answer, Batch, Driver, Found, Loaded, Node, Patience, Round, SWEEP_BYTES, SWEEP_ROWS, Swept,
    Workers, kind_of_io,
};
