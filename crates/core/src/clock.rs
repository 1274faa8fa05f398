use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use crate::Timestamp;
use crate::timestamp::micros;

/// A source of time. Every store accepts one in place of its own, so that tests run in virtual
/// time.
///
/// ```
/// use std::time::Duration;
/// use catraca_core::{Clock, SystemClock, Timestamp};
///
/// #[derive(Debug)]
/// struct Tomorrow;
///
/// impl Clock for Tomorrow {
///     fn now(&self) -> Timestamp {
///         SystemClock.now() + Duration::from_secs(86_400)
///     }
/// }
/// ```
pub trait Clock: Debug + Send + Sync + 'static {
    /// The current time. The clock may step back, which gives callers no extra quota.
    fn now(&self) -> Timestamp;
}

/// The operating system's wall clock.
///
/// ```
/// use catraca_core::{Clock, SystemClock};
///
/// println!("{} µs since 1970", SystemClock.now().as_unix_micros());
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }
}

/// A clock that moves only when told. Clones show the same time.
///
/// ```
/// # use catraca_core::{Clock, ManualClock};
/// # use std::time::Duration;
/// let clock = ManualClock::new();
/// let start = clock.now();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(clock.now().since(start), Duration::from_secs(60));
/// ```
#[derive(Clone, Debug)]
#[doc(alias("FakeRelativeClock", "test_clock"))]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// Starts at 2030-01-01T00:00:00Z.
    pub fn new() -> Self {
        Self(Arc::new(AtomicU64::new(1_893_456_000_000_000)))
    }

    /// Jumps to `time`, forward or back.
    pub fn set(&self, time: Timestamp) {
        self.0.store(time.0, Ordering::SeqCst);
    }

    /// Moves forward.
    pub fn advance(&self, duration: Duration) {
        self.shift(|now| now.saturating_add(micros(duration)));
    }

    /// Moves back.
    pub fn rewind(&self, duration: Duration) {
        self.shift(|now| now.saturating_sub(micros(duration)));
    }

    fn shift(&self, to: impl Fn(u64) -> u64) {
        // The update always gives a value, so it cannot fail.
        let update = |now| Some(to(now).min(Timestamp::MAX.0));
        let _ = self
            .0
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, update);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::SeqCst))
    }
}
