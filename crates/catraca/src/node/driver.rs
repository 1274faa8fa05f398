//! What a store provides to a [`Node`](super::Node).

use catraca_core::{BoundOp, CellKey, StoreError, StoreErrorKind};

use super::{Batch, Swept, Way};

/// Speaks to one server. Any of its futures may be dropped, and the connection then goes with it.
///
/// An error's kind says what the driver saw. The node confirms an outage with a probe before any caller hears of it.
pub trait Driver: Send + Sync + 'static {
    /// An operation, with whatever else the driver needs to send it.
    type Job: AsRef<BoundOp> + std::fmt::Debug + Send + Sync + 'static;
    /// Carries one batch at a time.
    type Connection: Send + 'static;
    /// The connection that only probes use.
    type Probe: Send + 'static;

    /// How many batches may be in flight.
    const WORKERS: Workers;
    /// Whether "down" means only that nothing can be written, so that replays and denials are still worth asking for.
    const READS_WHILE_DOWN: bool = false;

    /// Opens a connection for batches.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, StoreError>> + Send;

    /// Answers the batch's jobs. Those that it leaves go back to the front of their queue, or get its error.
    fn run(
        &self,
        connection: &mut Self::Connection,
        batch: &mut Batch<Self::Job>,
    ) -> impl Future<Output = Result<Round, StoreError>> + Send;

    /// Opens the connection for probes.
    fn connect_probe(&self) -> impl Future<Output = Result<Self::Probe, StoreError>> + Send;

    /// Asks for so little that no caller's load can keep a working server from answering.
    fn probe(&self, probe: &mut Self::Probe)
    -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Deletes expired cells after `cursor`, within [`SWEEP_ROWS`](super::SWEEP_ROWS) and
    /// [`SWEEP_BYTES`](super::SWEEP_BYTES).
    fn sweep(
        &self,
        _connection: &mut Self::Connection,
        _cursor: CellKey,
    ) -> impl Future<Output = Result<Swept, StoreError>> + Send {
        async { Ok(Swept::default()) }
    }
}

/// What an error of I/O means. One that is this process's own, such as a lack of file descriptors, is no outage.
pub fn kind_of_io(error: &std::io::Error) -> StoreErrorKind {
    use std::io::ErrorKind::*;
    match error.kind() {
        ConnectionRefused | ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe
        | UnexpectedEof | WriteZero | TimedOut | HostUnreachable | NetworkUnreachable
        | NetworkDown | AddrNotAvailable => StoreErrorKind::Unavailable,
        InvalidData | InvalidInput | NotFound | PermissionDenied => StoreErrorKind::Misconfigured,
        // A name that does not resolve has no kind of its own. In a cluster, that is how a stopped server looks.
        _ if error.raw_os_error().is_none() => StoreErrorKind::Unavailable,
        _ => StoreErrorKind::Overloaded,
    }
}

/// What a batch showed about its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// It works.
    Served,
    /// It cannot write. That is how a failover behind one address looks, so a new one may do better.
    ReadOnly,
    /// The batch had nothing to write, so it shows nothing.
    Untried,
}

/// A node's workers. Each has one batch in flight, and connects only when the others are busy.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    /// For operations on counters.
    pub checks: usize,
    /// For operations on idempotency keys.
    pub keys: usize,
    /// For those that send or bring back a large result.
    pub large: usize,
    /// Up to this many waiting calls go as one batch, even if other workers are free.
    pub batch_before_sharing: usize,
    /// Whether two batches in flight must not have a cell in common.
    pub take_turns: bool,
}

impl Workers {
    pub(super) fn of(self, way: Way) -> usize {
        match way {
            Way::Checks => self.checks,
            Way::Keys => self.keys,
            Way::Large => self.large,
        }
    }
}
