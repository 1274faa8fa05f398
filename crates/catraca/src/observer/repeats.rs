//! Keeps a warning that comes with every call, as during an outage, to a few lines.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Event;

/// After so long without a warning, the next one begins a new run.
const QUIET: Duration = Duration::from_secs(10);
/// A run that goes on gets a line at least this often.
const REMINDER: Duration = Duration::from_secs(30);
/// A message may name something of the application's, so the runs are bounded.
const MAX_RUNS: usize = 1024;

static RUNS: LazyLock<Mutex<HashMap<u64, Run>>> = LazyLock::new(Mutex::default);

/// Warnings that would all read alike.
struct Run {
    count: u64,
    heard_at: Instant,
    logged_at: Instant,
}

/// The number of `event` in its run, if it gets a line: the first, the tenth, the hundredth and so
/// on do.
pub(super) fn count_to_log(event: &Event<'_>) -> Option<u64> {
    let now = Instant::now();
    let error = event.error().map(|error| error.kind());
    let mut runs = RUNS.lock();
    let likeness = runs
        .hasher()
        .hash_one((event.kind(), event.rule(), event.message(), error));
    if runs.len() >= MAX_RUNS {
        runs.clear();
    }

    let run = runs.entry(likeness).or_insert(Run {
        count: 0,
        heard_at: now,
        logged_at: now,
    });
    if now - run.heard_at >= QUIET {
        run.count = 0;
    }
    run.count += 1;
    run.heard_at = now;

    let is_round = run.count == 10_u64.pow(run.count.ilog10());
    if !is_round && now - run.logged_at < REMINDER {
        return None;
    }
    run.logged_at = now;
    Some(run.count)
}
