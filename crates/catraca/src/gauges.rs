//! Gauges and latency histograms. With the feature `metrics` they go to the current recorder, and without it they
//! do nothing.

#[cfg(feature = "metrics")]
pub use self::recorded::{Counted, Timed, register};
#[cfg(not(feature = "metrics"))]
pub use self::unrecorded::{Counted, Timed, register};

/// A gauge of how many of something currently exist.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Gauge {
    OpenBreakers,
    #[cfg(feature = "metrics")]
    QueuedCalls,
    RunningHandlers,
    WaitingCharges,
    WaitingRequests,
    WaitingSettlements,
}

#[cfg(feature = "metrics")]
mod recorded {
    use std::time::Instant;

    use super::Gauge;

    /// Adds one to a gauge for as long as it lives.
    #[derive(Debug)]
    pub struct Counted(metrics::Gauge);

    /// Times one store call. The duration is recorded on drop, however the call ends.
    pub struct Timed {
        histogram: metrics::Histogram,
        began: Instant,
        _queued: Counted,
    }

    fn handle(gauge: Gauge) -> metrics::Gauge {
        match gauge {
            Gauge::OpenBreakers => metrics::gauge!("catraca_open_breakers"),
            Gauge::QueuedCalls => metrics::gauge!("catraca_queued_calls"),
            Gauge::RunningHandlers => metrics::gauge!("catraca_running_handlers"),
            Gauge::WaitingCharges => metrics::gauge!("catraca_waiting_charges"),
            Gauge::WaitingRequests => metrics::gauge!("catraca_waiting_requests"),
            Gauge::WaitingSettlements => metrics::gauge!("catraca_waiting_settlements"),
        }
    }

    fn describe() {
        use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};
        describe_counter!(
            "catraca_events_total",
            "What Catraca has decided, by kind, rule and code"
        );
        describe_histogram!(
            "catraca_store_seconds",
            Unit::Seconds,
            "How long store calls take"
        );
        describe_gauge!(
            "catraca_open_breakers",
            "Store nodes whose circuit breaker is open"
        );
        describe_gauge!(
            "catraca_queued_calls",
            "Store calls that wait or are in flight"
        );
        describe_gauge!(
            "catraca_running_handlers",
            "Handlers that hold an idempotency key"
        );
        describe_gauge!(
            "catraca_waiting_charges",
            "Charges that wait for the books to come back"
        );
        describe_gauge!(
            "catraca_waiting_requests",
            "Requests that wait for their turn under a limit"
        );
        describe_gauge!(
            "catraca_waiting_settlements",
            "Meters that wait for a store to come back"
        );
    }

    /// Describes each metric, and has each gauge show 0 before anything has happened.
    pub fn register() {
        use Gauge::*;
        describe();
        for gauge in [
            OpenBreakers,
            QueuedCalls,
            RunningHandlers,
            WaitingCharges,
            WaitingRequests,
            WaitingSettlements,
        ] {
            handle(gauge).increment(0);
        }
    }

    impl Counted {
        /// Increments `gauge` until the returned value is dropped.
        pub fn new(gauge: Gauge) -> Self {
            let handle = handle(gauge);
            handle.increment(1);
            Self(handle)
        }
    }

    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.decrement(1);
        }
    }

    impl Timed {
        pub fn new(store: &'static str, operation: &'static str) -> Self {
            Self {
                histogram: metrics::histogram!("catraca_store_seconds", "store" => store, "operation" => operation),
                began: Instant::now(),
                _queued: Counted::new(Gauge::QueuedCalls),
            }
        }
    }

    impl Drop for Timed {
        fn drop(&mut self) {
            self.histogram.record(self.began.elapsed());
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod unrecorded {
    use super::Gauge;

    /// Counts nothing.
    #[derive(Debug)]
    pub struct Counted;

    pub struct Timed;

    pub fn register() {}

    impl Counted {
        /// Does nothing.
        pub fn new(_: Gauge) -> Self {
            Self
        }
    }

    impl Timed {
        pub fn new(_: &'static str, _: &'static str) -> Self {
            Self
        }
    }
}
