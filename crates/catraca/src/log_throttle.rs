//! Limits a warning that repeats on every call, as during an outage, to a few log lines.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A warning's count restarts after it has not occurred for this long.
const QUIET: Duration = Duration::from_secs(10);
/// A warning that keeps coming is logged at least this often.
const REMINDER: Duration = Duration::from_secs(30);
/// A message may contain names from the application, so the number of distinct warnings is bounded.
const MAX_WARNINGS: usize = 1024;

/// Logs only the first, tenth, hundredth (and so on) occurrence of the same warning.
#[derive(Debug, Default)]
pub struct LogThrottle(Mutex<HashMap<u64, Repeats>>);

#[derive(Debug)]
struct Repeats {
    count: u64,
    seen_at: Instant,
    logged_at: Instant,
}

impl LogThrottle {
    /// Returns how many times `warning` has occurred so far, if it should be logged this time.
    pub fn count_to_log(&self, warning: impl Hash) -> Option<u64> {
        let now = Instant::now();
        let mut warnings = self.0.lock();
        let hash = warnings.hasher().hash_one(warning);
        if warnings.len() >= MAX_WARNINGS {
            warnings.clear();
        }

        let repeats = warnings.entry(hash).or_insert(Repeats {
            count: 0,
            seen_at: now,
            logged_at: now,
        });
        if now - repeats.seen_at >= QUIET {
            repeats.count = 0;
        }
        repeats.count += 1;
        repeats.seen_at = now;

        let is_round = repeats.count == 10_u64.pow(repeats.count.ilog10());
        if !is_round && now - repeats.logged_at < REMINDER {
            return None;
        }
        repeats.logged_at = now;
        Some(repeats.count)
    }

    /// Logs `message` with its count, if a line is due.
    pub fn warn(&self, message: &str, cause: Option<&(dyn std::error::Error + 'static)>) {
        if let Some(count) = self.count_to_log(message) {
            tracing::warn!(target: "catraca", count, error = cause, "{message}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{LogThrottle, QUIET};

    #[tokio::test(start_paused = true)]
    async fn steady_failure_hides_no_other() {
        let throttle = LogThrottle::default();
        assert_eq!(throttle.count_to_log("silent"), Some(1));
        assert_eq!(throttle.count_to_log("silent"), None);
        assert_eq!(throttle.count_to_log("broke off"), Some(1));

        tokio::time::advance(QUIET).await;
        assert_eq!(throttle.count_to_log("silent"), Some(1));
    }
}
