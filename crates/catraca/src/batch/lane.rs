//! The task that feeds one backend.

use std::sync::Arc;
use std::time::Duration;

use catraca_core::{BoundOp, StoreError, StoreErrorKind};
use tokio::time::{Instant, timeout, timeout_at};

use super::sweep::Sweeper;
use super::{Backend, Call, Round, Shared};
use crate::error::overloaded;

const MAX_BATCH: usize = 256;
const MIN_SHARE: usize = 8;
const MAX_YIELDS: usize = 16;
/// Calls that wait for locks go along with every batch, so there must not be many.
const MAX_BLOCKED: usize = 256;
const BLOCKED_PAUSE: Duration = Duration::from_millis(2);
/// How long after its callers have left a backend may still answer, before its connection is given up.
const OVERTIME: Duration = Duration::from_millis(500);

pub(super) struct Lane<B> {
    shared: Arc<Shared>,
    backend: B,
    sweeper: Option<Sweeper>,
    blocked: Vec<(BoundOp, Call)>,
    round_trip: Duration,
}

impl<B: Backend> Lane<B> {
    pub fn new(shared: Arc<Shared>, backend: B, sweep_every: Option<Duration>) -> Self {
        Self {
            shared,
            backend,
            sweeper: sweep_every.map(Sweeper::new),
            blocked: Vec::new(),
            round_trip: Duration::ZERO,
        }
    }

    pub async fn run(mut self) {
        while let Some((ops, calls)) = self.next_batch().await {
            let answered = ops.len();
            if answered > 0 {
                self.shared.queue.lock().in_flight += answered;
                self.serve(ops, calls).await;
                self.shared.queue.lock().in_flight -= answered;
            }
            if answered > 1 {
                self.let_callers_return(answered).await;
            }
            if let Some(sweeper) = self
                .sweeper
                .as_mut()
                .filter(|sweeper| sweeper.due <= Instant::now())
            {
                // Calls wait behind a sweep, so one that hangs must count as the store's silence.
                let began = Instant::now();
                self.shared.queue.lock().stalled_since.get_or_insert(began);
                let swept = timeout(OVERTIME * 4, self.backend.sweep(sweeper.cursor)).await;
                self.shared
                    .queue
                    .lock()
                    .stalled_since
                    .take_if(|since| *since == began && swept.is_ok());
                sweeper.advance(swept.ok().and_then(Result::ok));
            }
        }
    }

    /// Callers that were just answered often call again at once, as a completion follows a claim. Letting them run first
    /// makes one batch of what would be a tiny one and a large one.
    async fn let_callers_return(&mut self, answered: usize) {
        let queued = || self.shared.queue.lock().calls.len();
        let mut seen = queued();
        let enough = (seen + answered).min(MAX_BATCH);
        for _ in 0..MAX_YIELDS {
            tokio::task::yield_now().await;
            let before = std::mem::replace(&mut seen, queued());
            if seen >= enough || seen <= before {
                break;
            }
        }
    }

    /// Waits for calls, or for the time to sweep or to try blocked calls again. `None` once the store is dropped.
    async fn next_batch(&mut self) -> Option<(Vec<BoundOp>, Vec<Call>)> {
        let idle = {
            let queue = self.shared.queue.lock();
            queue.calls.is_empty() && !queue.closed
        };
        if idle {
            let retry = (!self.blocked.is_empty()).then(|| Instant::now() + BLOCKED_PAUSE);
            match retry.or(self.sweeper.as_ref().map(|sweeper| sweeper.due)) {
                Some(alarm) => drop(timeout_at(alarm, self.shared.wake.notified()).await),
                None => self.shared.wake.notified().await,
            }
        }

        let mut waiting = std::mem::take(&mut self.blocked);
        {
            let mut queue = self.shared.queue.lock();
            if queue.closed {
                return None;
            }
            // Lanes overlap only if each leaves the others their share.
            let share = (queue.calls.len() + queue.in_flight)
                .div_ceil(self.shared.lanes)
                .clamp(MIN_SHARE, MAX_BATCH);
            let count = queue.calls.len().min(share);
            waiting.extend(queue.calls.drain(..count));
            if !queue.calls.is_empty() {
                self.shared.wake.notify_one();
            }
        }
        let now = Instant::now();
        let mut batch = (
            Vec::with_capacity(waiting.len()),
            Vec::with_capacity(waiting.len()),
        );
        for (op, call) in waiting {
            // The cap keeps one slow round trip from ruling out every later call.
            if now + self.round_trip.min(call.patience.length / 2) >= call.patience.deadline {
                drop(call.reply.send(Err(self.shared.too_late(call.patience))));
            } else if !call.reply.is_closed() {
                batch.extend([(op, call)]);
            }
        }
        Some(batch)
    }

    async fn serve(&mut self, ops: Vec<BoundOp>, calls: Vec<Call>) {
        let (started, ops) = (Instant::now(), Arc::new(ops));
        self.shared
            .queue
            .lock()
            .stalled_since
            .get_or_insert(started);
        let last_deadline = calls
            .iter()
            .map(|call| call.patience.deadline)
            .fold(started, Instant::max);
        let silent = |_| {
            Err(
                StoreError::new(StoreErrorKind::Timeout, "the store did not answer")
                    .with_possible_write(),
            )
        };
        let Round { answers, stalled } =
            match timeout_at(last_deadline + OVERTIME, self.backend.run(&ops))
                .await
                .unwrap_or_else(silent)
            {
                Ok(round) => round,
                Err(error) => {
                    return calls
                        .into_iter()
                        .for_each(|call| drop(call.reply.send(Err(error.clone()))));
                }
            };
        let now = Instant::now();
        self.round_trip = now - started;
        if !stalled {
            self.shared.queue.lock().stalled_since = None;
        }
        for ((op, call), answer) in ops.iter().zip(calls).zip(answers) {
            match answer {
                Some(answer) => drop(call.reply.send(answer)),
                None if self.blocked.len() < MAX_BLOCKED => self.blocked.push((op.clone(), call)),
                None => drop(call.reply.send(Err(overloaded(
                    "too many calls are waiting for a lock in the store",
                )))),
            }
        }
    }
}

/// Wakes the next lane so that it ends too, and fails later calls at once if the runtime has gone.
impl<B> Drop for Lane<B> {
    fn drop(&mut self) {
        self.shared.close();
    }
}
