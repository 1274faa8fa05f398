//! The task that owns one connection: it connects outside any caller's deadline, and sends one
//! batch at a time.

use std::sync::Arc;
use std::time::Duration;

use catraca_core::{StoreError, StoreErrorKind};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::batch::Batch;
use crate::call::QueuedCall;
use crate::driver::{CONNECT_TIMEOUT, Driver, Round};
use crate::error::silent;
use crate::health::Health;
use crate::queue::Queue;
use crate::sweep::Sweeper;

const FIRST_CONNECT_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_CONNECT_PAUSE: Duration = Duration::from_secs(1);
/// How long a call waits for a busy worker before another one connects for it.
const SPARE_DELAY: Duration = Duration::from_millis(1);
/// Shorter than the idle time after which firewalls and load balancers silently drop a connection.
const LONGEST_IDLE: Duration = Duration::from_secs(50);
/// The minimum lifetime of a read-only connection. It paces the search for a primary while every
/// new connection reaches a replica.
const SHORTEST_LIFE: Duration = Duration::from_millis(250);
/// How long a batch may keep running after its callers' last deadline, before its connection is dropped.
const OVERTIME: Duration = Duration::from_millis(500);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_YIELDS: usize = 16;

pub(crate) struct Worker<D: Driver> {
    driver: Arc<D>,
    queue: Arc<Queue<D::Job>>,
    health: Arc<Health>,
    sweeper: Option<Sweeper>,
    round_trip: Duration,
}

impl<D: Driver> Worker<D> {
    pub fn new(
        driver: Arc<D>,
        queue: Arc<Queue<D::Job>>,
        health: Arc<Health>,
        sweeper: Option<Sweeper>,
    ) -> Self {
        Self {
            driver,
            queue,
            health,
            sweeper,
            round_trip: Duration::ZERO,
        }
    }

    pub async fn run(mut self) {
        loop {
            self.wait_until_needed().await;
            match self.connect().await {
                Some(connection) => {
                    self.queue.connected();
                    self.work(connection).await;
                    self.queue.disconnected();
                }
                None => self.queue.end_connecting(),
            }
        }
    }

    async fn wait_until_needed(&self) {
        while !self.queue.begin_connecting(self.is_sweep_due()) {
            // Another worker may be connecting when the sweep falls due.
            let soonest = Instant::now() + FIRST_CONNECT_PAUSE;
            let vacancy = self.queue.vacancy.notified();
            match &self.sweeper {
                Some(sweeper) => {
                    let _ = timeout_at(sweeper.due.max(soonest), vacancy).await;
                }
                None => vacancy.await,
            }

            if self.queue.has_connection() {
                sleep(SPARE_DELAY).await;
            }
        }
    }

    /// Tries until it has a connection, or the other workers no longer need its help.
    async fn connect(&self) -> Option<D::Connection> {
        let mut pause = FIRST_CONNECT_PAUSE;
        loop {
            if !D::READS_WHILE_DOWN {
                self.health.until_up().await;
            }

            let attempt = timeout(CONNECT_TIMEOUT, self.driver.connect(self.queue.way)).await;
            let error = match attempt {
                Ok(Ok(connection)) => return Some(connection),
                Ok(Err(error)) => error,
                Err(_) => silent("accept a connection"),
            };
            self.health.doubt();
            self.queue.could_not_connect(&error);

            sleep(pause).await;
            pause = LONGEST_CONNECT_PAUSE.min(pause * 2);
            if self.queue.has_connection() && self.queue.len() == 0 {
                return None;
            }
        }
    }

    /// Serves batches, and returns when the connection is no longer useful.
    async fn work(&mut self, mut connection: D::Connection) {
        let connected_at = Instant::now();
        let breaks = self.breaks();
        while self.breaks() == breaks {
            if self.is_sweep_due() && self.sweep(&mut connection).await.is_err() {
                return;
            }

            let calls = self.queue.take(self.round_trip);
            if calls.is_empty() {
                if self.wait_for_calls().await {
                    continue;
                }
                return;
            }

            match self.serve(&mut connection, calls).await {
                Some(Round::Served) => self.health.note_answer(),
                Some(Round::Untried) => {}
                Some(Round::ReadOnly) if connected_at.elapsed() < SHORTEST_LIFE => {}
                Some(Round::ReadOnly) | None => return,
            }
        }
    }

    fn breaks(&self) -> u64 {
        self.queue.breaks() + self.health.breaks()
    }

    /// Returns `false` if there has been nothing to do for too long.
    async fn wait_for_calls(&self) -> bool {
        let too_long = Instant::now() + LONGEST_IDLE;
        let wake_at = match &self.sweeper {
            Some(sweeper) => sweeper.due.min(too_long),
            None => too_long,
        };

        let woken = timeout_at(wake_at, self.queue.work.notified())
            .await
            .is_ok();
        self.queue.woke();
        woken || wake_at < too_long
    }

    /// Runs one batch. `None` if it failed.
    async fn serve(
        &mut self,
        connection: &mut D::Connection,
        calls: Vec<QueuedCall<D::Job>>,
    ) -> Option<Round> {
        let started = Instant::now();
        let size = calls.len();
        let mut batch = Batch::new(self.queue.clone(), calls);

        let longest = batch.time_left() + OVERTIME;
        let result = timeout(longest, self.driver.run(connection, &mut batch)).await;
        let result = result.unwrap_or_else(|_| Err(silent("answer").with_possible_write()));
        match &result {
            Ok(_) => self.round_trip = started.elapsed(),
            Err(error) => {
                if error.kind() == StoreErrorKind::Unavailable {
                    self.queue.note_break();
                }
                self.health.doubt();
                batch.fail(error);
            }
        }

        self.queue.begin_gathering();
        let waiting = self.queue.len();
        batch.finish();
        if size > 1 {
            self.let_callers_return(waiting + size).await;
        }
        self.queue.end_gathering();
        result.ok()
    }

    /// Callers that were just answered often call again immediately, as when a completion follows a
    /// claim. Yielding to them first gives one batch instead of a tiny one and a large one.
    async fn let_callers_return(&self, enough: usize) {
        let mut before = self.queue.len();
        for _ in 0..MAX_YIELDS {
            tokio::task::yield_now().await;
            let waiting = self.queue.len();
            if waiting >= enough || waiting <= before {
                break;
            }
            before = waiting;
        }
    }

    fn is_sweep_due(&self) -> bool {
        let sweeper = self.sweeper.as_ref();
        sweeper.is_some_and(|sweeper| sweeper.due <= Instant::now())
    }

    async fn sweep(&mut self, connection: &mut D::Connection) -> Result<(), StoreError> {
        let Some(sweeper) = &mut self.sweeper else {
            return Ok(());
        };

        let swept = timeout(SWEEP_TIMEOUT, self.driver.sweep(connection, sweeper.cursor)).await;
        let swept = swept.unwrap_or_else(|_| Err(silent("finish a sweep")));
        sweeper.advance(swept.as_ref().ok());
        swept?;
        Ok(())
    }
}

/// A worker never returns, so it is dropped only with its store or with its runtime.
impl<D: Driver> Drop for Worker<D> {
    fn drop(&mut self) {
        self.queue.close();
    }
}
