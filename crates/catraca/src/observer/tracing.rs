use tracing::Level;

use crate::{Event, EventKind, Observer};

/// Logs each event under the target `catraca`, with its rule, code and error, and never a subject or key.
///
/// Failures are warnings, as is a refusal that the application's set-up caused. Shadow refusals, takeovers, unreported
/// usage and quota warnings are information, other refusals and replays are debug, and the rest is trace.
///
/// ```
/// use catraca::{Limiter, TracingObserver};
///
/// let limiter = Limiter::builder(catraca_store_memory::MemoryStore::new()).observer(TracingObserver::new()).build();
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TracingObserver;

impl TracingObserver {
    /// Logs to whichever subscriber is current.
    pub fn new() -> Self {
        Self
    }
}

impl Observer for TracingObserver {
    fn reads_requests(&self) -> bool {
        false
    }

    fn observe(&self, event: &Event<'_>) {
        macro_rules! log {
            ($level:expr) => {
                tracing::event!(
                    target: "catraca",
                    $level,
                    rule = event.rule(),
                    code = event.code(),
                    detail = event.message(),
                    remaining = event.status().map(|status| status.remaining()),
                    percent = event.percent(),
                    error = event.error().map(|error| error as &dyn std::error::Error),
                    "{}",
                    event.kind().as_str(),
                )
            };
        }

        use EventKind::*;
        match event.kind() {
            StoreFailed | FailedOpen | FellBack | Evicted | Abandoned | Lost | UnknownName
            | Unsettled => {
                log!(Level::WARN);
            }
            Refused if event.code() == Some("misconfigured") => log!(Level::WARN),
            ShadowDenied | TookOver | Unreported | QuotaWarning => log!(Level::INFO),
            Denied | Refused | Replayed => log!(Level::DEBUG),
            Allowed | Claimed | Identified => log!(Level::TRACE),
        }
    }
}
