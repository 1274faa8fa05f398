use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use catraca::{Clock, SystemClock, Timestamp};

/// A smaller drift is not corrected, because each correction would be a small step back in time.
const MAX_DRIFT_MICROS: u64 = 50_000;

/// The injected clock, or else the CPU's time counter synchronised with the wall clock, which is
/// cheaper than asking the system for the time.
#[derive(Debug)]
pub(crate) struct StoreClock {
    pub injected: Option<Arc<dyn Clock>>,
    counter: quanta::Clock,
    start: u64,
    start_on_wall: AtomicU64,
}

impl StoreClock {
    pub fn new(injected: Option<Arc<dyn Clock>>) -> Self {
        let counter = quanta::Clock::new();
        Self {
            injected,
            start: counter.raw(),
            counter,
            start_on_wall: SystemClock.now().as_unix_micros().into(),
        }
    }

    #[inline]
    fn elapsed(&self) -> u64 {
        self.counter.delta_as_nanos(self.start, self.counter.raw()) / 1000
    }

    /// Resynchronises with the wall clock after drift, a clock correction or a suspend.
    pub fn follow_wall(&self) {
        let before = self.elapsed();
        let wall = SystemClock.now().as_unix_micros();
        let after = self.elapsed();
        let start = wall.wrapping_sub(after);
        let interrupted = after.abs_diff(before) > 1000;
        if !interrupted && start.abs_diff(self.start_on_wall.load(Relaxed)) > MAX_DRIFT_MICROS {
            self.start_on_wall.store(start, Relaxed);
        }
    }
}

impl Clock for StoreClock {
    #[inline]
    fn now(&self) -> Timestamp {
        match &self.injected {
            None => Timestamp::from_unix_micros(
                self.start_on_wall
                    .load(Relaxed)
                    .wrapping_add(self.elapsed()),
            ),
            Some(clock) => clock.now(),
        }
    }
}
