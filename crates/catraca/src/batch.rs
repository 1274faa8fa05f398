//! Batching and sweeping for the stores that need I/O.
//!
//! Calls that arrive while a round trip is in flight share the next one. There is no timer, so a lone call waits for
//! nothing.

mod lane;
mod loaded;
mod sweep;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use catraca_core::{BoundOp, CellKey, Outcome, StoreError, StoreErrorKind};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use self::lane::Lane;
pub use self::loaded::Loaded;
pub use self::sweep::{SWEEP_ROWS, Swept};
use crate::error::overloaded;
use crate::link::woke_late;

const MAX_QUEUED: usize = 8192;
/// For an operation that comes without a deadline.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// `None` if a lock stood in the way and nothing was done, so that the call is tried again.
#[doc(hidden)]
pub type Answer = Option<Result<Outcome, StoreError>>;

/// What one batch came to.
#[doc(hidden)]
#[derive(Debug)]
pub struct Round {
    pub answers: Vec<Answer>,
    /// No write at all is possible, which is an outage if it lasts.
    pub stalled: bool,
}

/// One connection to a store. Its futures may be dropped, after which it must start afresh.
#[doc(hidden)]
pub trait Backend: Send + 'static {
    /// Runs the operations in order.
    fn run(
        &mut self,
        ops: &Arc<Vec<BoundOp>>,
    ) -> impl Future<Output = Result<Round, StoreError>> + Send;

    /// Deletes the expired ones among the next [`SWEEP_ROWS`] cells after `cursor`.
    fn sweep(
        &mut self,
        _cursor: CellKey,
    ) -> impl Future<Output = Result<Swept, StoreError>> + Send {
        async { Ok(Swept::default()) }
    }
}

/// A bounded queue in front of some backends. Their tasks end when it is dropped.
#[doc(hidden)]
#[derive(Debug)]
pub struct Batcher(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    wake: Notify,
    lanes: usize,
}

#[derive(Debug, Default)]
struct Queue {
    calls: VecDeque<(BoundOp, Call)>,
    /// When the first batch went out that has not been followed by any progress.
    stalled_since: Option<Instant>,
    /// The calls that all lanes have sent.
    in_flight: usize,
    closed: bool,
}

#[derive(Debug)]
struct Call {
    patience: Patience,
    reply: oneshot::Sender<Result<Outcome, StoreError>>,
}

#[derive(Clone, Copy, Debug)]
struct Patience {
    deadline: Instant,
    length: Duration,
}

impl Batcher {
    /// Spawns a task for each backend. The first also sweeps, if `sweep_every` is given.
    pub fn start<B: Backend, const N: usize>(
        backends: [B; N],
        mut sweep_every: Option<Duration>,
    ) -> Self {
        let shared = Arc::new(Shared {
            lanes: N,
            ..Shared::default()
        });
        for backend in backends {
            tokio::spawn(Lane::new(shared.clone(), backend, sweep_every.take()).run());
        }
        Self(shared)
    }

    pub async fn call(
        &self,
        op: BoundOp,
        deadline: Option<std::time::Instant>,
    ) -> Result<Outcome, StoreError> {
        let now = Instant::now();
        let deadline = deadline.map_or(now + LONGEST_WAIT, Instant::from_std);
        let patience = Patience {
            deadline,
            length: deadline - now,
        };
        let (reply, answer) = oneshot::channel();
        let first = {
            let mut queue = self.0.queue.lock();
            if queue.closed {
                return Err(stopped());
            }
            if queue.calls.len() >= MAX_QUEUED {
                return Err(overloaded(format!(
                    "{MAX_QUEUED} calls are already waiting for the store"
                )));
            }
            queue.calls.push_back((op, Call { patience, reply }));
            queue.calls.len() == 1
        };
        if first {
            // The lane that ran last, whose connection and memory are warm.
            self.0.wake.notify_last();
        }
        match timeout_at(deadline, answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(stopped().with_possible_write())),
            Err(_) => Err(self.0.too_late(patience).with_possible_write()),
        }
    }
}

impl Drop for Batcher {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Shared {
    /// It is an outage only if the store itself has kept us waiting. If it serves others meanwhile, or this process is
    /// too busy to keep time, that is overload, which must never fail open.
    fn too_late(&self, patience: Patience) -> StoreError {
        let stalled = self
            .queue
            .lock()
            .stalled_since
            .is_some_and(|since| since + patience.length * 3 / 4 <= patience.deadline);
        if !stalled || woke_late(patience.deadline, patience.length) {
            overloaded("other calls kept this one from the store until its deadline")
        } else {
            StoreError::new(
                StoreErrorKind::Timeout,
                "the store made no progress before the deadline",
            )
        }
    }

    fn close(&self) {
        let mut queue = self.queue.lock();
        queue.closed = true;
        queue.calls.clear();
        self.wake.notify_one();
    }
}

fn stopped() -> StoreError {
    StoreError::new(
        StoreErrorKind::Unavailable,
        "the runtime on which the store was opened has stopped",
    )
}
