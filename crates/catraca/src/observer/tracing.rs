use std::sync::LazyLock;

use tracing::Level;

use crate::log_throttle::LogThrottle;
use crate::{Event, EventKind, Observer};

static THROTTLE: LazyLock<LogThrottle> = LazyLock::new(LogThrottle::default);

/// Logs each event under the target `catraca`, with its rule, code and error, and never a subject
/// or key.
///
/// Failures are logged at `WARN`, as is a refusal caused by the application's misconfiguration. Shadow refusals,
/// takeovers, unreported usage, quota warnings and low balances are `INFO`, other refusals and replays are `DEBUG`,
/// and the rest is `TRACE`.
///
/// Repeated warnings are throttled: the first, the tenth, the hundredth and so on are logged, and at least one
/// every 30 seconds, each with the `count` so far. After 10 quiet seconds the count restarts.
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
    fn observe(&self, event: &Event<'_>) {
        macro_rules! log {
            ($level:expr $(, $count:ident)?) => {
                tracing::event!(
                    target: "catraca",
                    $level,
                    $($count,)?
                    rule = event.rule(),
                    code = event.code(),
                    detail = event.message(),
                    remaining = event.status().map(|status| status.remaining()),
                    percent = event.percent(),
                    waited_ms = (!event.waited().is_zero()).then(|| event.waited().as_millis() as u64),
                    unit = event.unit(),
                    estimate = event.estimate(),
                    usage = event.usage(),
                    error = event.error().map(|error| error as &dyn std::error::Error),
                    "{}",
                    event.kind().as_str(),
                )
            };
        }

        let warn = || {
            let error = event.error().map(|error| error.kind());
            let warning = (event.kind(), event.rule(), event.message(), error);
            if let Some(count) = THROTTLE.count_to_log(warning) {
                log!(Level::WARN, count);
            }
        };

        use EventKind::*;
        match event.kind() {
            StoreFailed | FailedOpen | FellBack | Evicted | Abandoned | Lost | UnknownName
            | Advice | Unsettled | Lapsed => warn(),
            Refused if event.code() == Some("misconfigured") => warn(),
            ShadowDenied | TookOver | Unreported | QuotaWarning | BalanceLow => log!(Level::INFO),
            Denied | Refused | Replayed => log!(Level::DEBUG),
            Allowed | Claimed | Identified | Settled | Charged => log!(Level::TRACE),
        }
    }
}
