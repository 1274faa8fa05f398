//! The process's metrics, in Prometheus's format.

use std::time::Duration;

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const BUCKETS: [f64; 12] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
];

/// Installs the recorder.
pub fn record() -> Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()?;
    // Samples accumulate in memory until they are rendered or `run_upkeep` aggregates them.
    let gathering = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            gathering.run_upkeep();
        }
    });
    Ok(metrics)
}

pub fn render(metrics: &PrometheusHandle, dropped_log_lines: u64) -> String {
    metrics::counter!("catraca_log_lines_dropped_total").absolute(dropped_log_lines);
    metrics.render()
}
