use std::sync::{Arc, Mutex};

use catraca::{MetricsObserver, TracingObserver};
use catraca_axum::Catraca;
use catraca_examples::lookups;
use catraca_store_memory::MemoryStore;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<String>>);

impl std::io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0
            .lock()
            .unwrap()
            .push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Recorder for Lines {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels: Vec<_> = key
            .labels()
            .map(|label| format!("{}={}", label.key(), label.value()))
            .collect();
        self.0
            .lock()
            .unwrap()
            .push_str(&format!("{} {}\n", key.name(), labels.join(",")));
        Counter::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test]
async fn logs_and_metrics_name_the_rule_and_no_secret() {
    let lines = Lines::default();
    let writer = lines.clone();
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(move || writer.clone())
            .finish(),
    );
    let _counting = metrics::set_default_local_recorder(&lines);
    let policy = "limit.api = { by = ['api_key'], quota = '2/1m' }\nidempotency.pay = { scope = ['account'] }";
    let builder =
        lookups::gate(Catraca::builder(MemoryStore::new())).policy(policy.parse().unwrap());
    let app = axum::Router::new().fallback(async || "").layer(
        builder
            .observer(TracingObserver::new())
            .observer(MetricsObserver::new())
            .build()
            .unwrap()
            .layer(),
    );
    for _ in 0..3 {
        crate::post(&app, "/", Some("order-0001"), "").await;
    }

    let text = lines.0.lock().unwrap().clone();
    let wanted = [
        "replayed rule=\"pay\"",
        "denied rule=\"api\" remaining=0",
        "catraca_events_total kind=refused,rule=api,code=rate_limited",
    ];
    assert!(
        wanted.iter().all(|line| text.contains(line))
            && !text.contains("acme")
            && !text.contains("order-0001"),
        "{text}"
    );
}
