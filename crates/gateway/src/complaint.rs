//! Logging a failure that may come with every request.

use std::error::Error;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const QUIET_FOR: Duration = Duration::from_secs(10);

/// It logs once in ten seconds at most, with the count since its last line.
#[derive(Default)]
pub(crate) struct Complaint(Mutex<(Option<Instant>, u64)>);

impl Complaint {
    pub fn make(&self, what: &str, cause: Option<&(dyn Error + 'static)>) {
        let (logged_at, count) = &mut *self.0.lock();
        *count += 1;
        if logged_at.is_none_or(|it| it.elapsed() >= QUIET_FOR) {
            tracing::warn!(target: "catraca", count = *count, error = cause, "{what}");
            (*logged_at, *count) = (Some(Instant::now()), 0);
        }
    }
}
