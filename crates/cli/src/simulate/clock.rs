//! The log's time, for the store and for Tokio's paused timers alike.

use std::sync::Arc;
use std::time::Duration;

use catraca_http::{Clock, Timestamp};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct LogClock {
    /// The store reads the time from its own thread too.
    runtime: Handle,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    /// One moment, in the log's time and in Tokio's.
    origin: (Timestamp, Instant),
    /// That of the latest line. Tokio's timers have only whole milliseconds.
    latest: Timestamp,
}

impl LogClock {
    pub fn new() -> Self {
        let state = State {
            origin: (Timestamp::default(), Instant::now()),
            latest: Timestamp::default(),
        };
        Self {
            runtime: Handle::current(),
            state: Arc::new(state.into()),
        }
    }

    /// Lets every timer before `time` fire.
    pub async fn sleep_until(&self, time: Timestamp) {
        let (origin, instant) = self.state.lock().origin;
        let whole_millis = Duration::from_millis(time.since(origin).as_millis() as u64);
        tokio::time::sleep_until(instant + whole_millis).await;
    }

    /// A line comes at `time`. If nothing is running, no timer matters, and the clock just jumps.
    pub fn arrive(&self, time: Timestamp, is_idle: bool) {
        let mut state = self.state.lock();
        state.latest = time;
        if is_idle {
            state.origin = (time, Instant::now());
        }
    }
}

impl Clock for LogClock {
    fn now(&self) -> Timestamp {
        let _inside = self.runtime.enter();
        let State { origin, latest } = *self.state.lock();
        latest.max(origin.0 + origin.1.elapsed())
    }
}
