//! Callers who spend limits and run keys while a store is broken, and the audit of what they got. Limits fail closed
//! and keys are held, so anything admitted past a limit or executed twice is something that the store lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use catraca::{Error, Idempotency, Key, Limit, Limiter, OnStoreFailure, OnUnknown, Quota};
use catraca_examples::OpenStore;
use parking_lot::Mutex;
use tokio::time::sleep;

const LIMIT: u64 = 2;

struct Workload {
    /// Two stores, as two processes would have.
    sides: Vec<(Limiter, Idempotency)>,
    limit: Limit,
    stop: AtomicBool,
    names: AtomicUsize,
    failures: AtomicUsize,
    /// For each name, the units admitted and the times that its key ran.
    counts: Mutex<HashMap<usize, (u64, u64)>>,
}

impl Workload {
    /// Returns whether the store answered both calls.
    async fn visit(self: &Arc<Self>, side: usize, name: usize) -> Result<bool> {
        let ((limiter, keys), text, this) = (&self.sides[side], name.to_string(), self.clone());
        let checked = limiter.check(self.limit.of(&text)).await;
        self.counts.lock().entry(name).or_default().0 +=
            u64::from(checked.as_ref().is_ok_and(|decision| decision.is_allowed()));
        let work = |_| async move {
            this.counts.lock().entry(name).or_default().1 += 1;
            Ok(name)
        };
        let ran = match keys.run_once(&Key::new("chaos", &text), work).await {
            Ok(once) if once.value != name => {
                bail!("key {name} got the result of key {}", once.value)
            }
            Ok(_) | Err(Error::InProgress | Error::OutcomeUnknown) => true,
            Err(_) => false,
        };
        self.failures
            .fetch_add(usize::from(checked.is_err()) + usize::from(!ran), SeqCst);
        Ok(checked.is_ok() && ran)
    }

    async fn call(self: Arc<Self>, mut random: fastrand::Rng) -> Result<()> {
        while !self.stop.load(SeqCst) {
            // A new name, or else one of the latest again.
            let latest = self.names.fetch_add((random.u8(..4) == 0).into(), SeqCst);
            self.visit(random.usize(..2), latest.saturating_sub(random.usize(..8)))
                .await?;
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

/// Runs `fault` under load. With `lossy`, what the store lost is counted and is no failure.
pub async fn under_load(
    url: &str,
    seed: u64,
    lossy: bool,
    fault: impl FnOnce() -> Result<()>,
) -> Result<String> {
    let mut sides = Vec::new();
    for _ in 0..2 {
        let store = OpenStore::open(url, "chaos").await?.any();
        sides.push((
            Limiter::new(store.clone()),
            Idempotency::builder(store)
                .on_unknown(OnUnknown::Hold)
                .build()?,
        ));
    }
    let limit =
        Limit::new("chaos", Quota::per_day(LIMIT))?.on_store_failure(OnStoreFailure::Closed);
    let (stop, names, failures, counts) = Default::default();
    let workload = Arc::new(Workload {
        sides,
        limit,
        stop,
        names,
        failures,
        counts,
    });
    let mut random = fastrand::Rng::with_seed(seed);
    let callers: Vec<_> = (0..8)
        .map(|_| tokio::spawn(workload.clone().call(random.fork())))
        .collect();

    sleep(Duration::from_millis(500)).await;
    let faulted = tokio::task::block_in_place(fault);
    let (mended, mut streak, mut recovery) = (Instant::now(), 0, Duration::ZERO);
    while faulted.is_ok() && streak < 20 && recovery < Duration::from_secs(30) {
        if workload
            .visit(streak % 2, workload.names.fetch_add(1, SeqCst))
            .await?
        {
            streak += 1;
        } else {
            sleep(Duration::from_millis(10)).await;
            (streak, recovery) = (0, mended.elapsed());
        }
    }
    workload.stop.store(true, SeqCst);
    for caller in callers {
        caller.await??;
    }
    faulted?;
    ensure!(streak == 20, "the service did not recover");

    // Whatever the store forgot is admitted or executed again here.
    let (names, failures) = (workload.names.load(SeqCst), workload.failures.load(SeqCst));
    for name in (0..names).flat_map(|name| [name; LIMIT as usize]) {
        ensure!(
            workload.visit(0, name).await?,
            "the store failed after its recovery"
        );
    }
    let counts = workload.counts.lock();
    let over: u64 = counts
        .values()
        .map(|(admitted, _)| admitted.saturating_sub(LIMIT))
        .sum();
    let twice = counts.values().filter(|(_, runs)| *runs > 1).count();
    let report = format!(
        "{names} names, {failures} failed calls, {over} units over a limit, {twice} keys run twice, normal after {recovery:.1?}"
    );
    ensure!(lossy || (over, twice) == (0, 0), "{report}");
    Ok(report)
}
