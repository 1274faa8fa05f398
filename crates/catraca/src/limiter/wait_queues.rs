//! The queues in which this process's requests wait, one for each limit and subject.
//!
//! A queue is in order of arrival. Only its head asks the store. The time of the next attempt
//! belongs to the queue, so that waiters who come and go do not cause more store calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::{Charge, Limit};

/// How often a queue polls for units or slots that another process may free at any time.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(200);

/// The limit's id, and the subject.
type QueueName = (u64, Vec<String>);

#[derive(Default)]
pub(super) struct WaitQueues {
    queues: Mutex<HashMap<QueueName, Queue>>,
    /// How many requests are waiting, or may be about to. While there is none, a settlement takes no lock.
    waiters: AtomicUsize,
    arrivals: AtomicU64,
    /// How many times units or slots were freed while there were waiters.
    releases: AtomicU64,
}

#[derive(Default)]
struct Queue {
    by_arrival: BTreeMap<u64, Queued>,
    /// The units that all of its waiters need.
    units: u128,
    /// When the head asks the store next. `None` while it is asking.
    next_ask: Option<Instant>,
}

struct Queued {
    units: u64,
    notify: Arc<Notify>,
}

/// One request, from its arrival until it is served or goes away.
pub(super) struct Waiter<'a> {
    all: &'a WaitQueues,
    arrival: u64,
    notify: Arc<Notify>,
    queue: Option<QueueName>,
    releases_seen: u64,
}

impl WaitQueues {
    pub fn enter(&self) -> Waiter<'_> {
        self.waiters.fetch_add(1, SeqCst);
        Waiter {
            all: self,
            arrival: self.arrivals.fetch_add(1, SeqCst),
            notify: Arc::default(),
            queue: None,
            releases_seen: self.releases.load(SeqCst),
        }
    }

    /// Wakes the head of the subject's queue to retry immediately, since units or a slot have been freed.
    #[inline]
    pub fn wake(&self, limit: &Limit, subject: &[String]) {
        if self.waiters.load(SeqCst) == 0 {
            return;
        }
        let mut queues = self.queues.lock();
        self.releases.fetch_add(1, SeqCst);
        if let Some(queue) = queues.get_mut(&(limit.spec.name.id, subject.to_vec())) {
            queue.ask_by(Instant::now());
        }
    }
}

impl Queue {
    fn ask_by(&mut self, time: Instant) {
        self.next_ask = Some(self.next_ask.map_or(time, |it| it.min(time)));
        if let Some((_, head)) = self.by_arrival.first_key_value() {
            head.notify.notify_one();
        }
    }

    fn is_head(&self, arrival: u64) -> bool {
        self.by_arrival.keys().next() == Some(&arrival)
    }
}

impl Waiter<'_> {
    /// The units that earlier waiters in the queue of `charge` need. `None` if there is no such waiter.
    pub fn units_ahead(&self, charge: &Charge<'_>) -> Option<u64> {
        let queues = self.all.queues.lock();
        let queue = queues.get(&name_of(charge))?;
        queue.by_arrival.range(..self.arrival).next()?;
        let not_ahead = queue
            .by_arrival
            .range(self.arrival..)
            .map(|(_, it)| u128::from(it.units));
        let ahead = queue.units - not_ahead.sum::<u128>();
        Some(ahead.try_into().unwrap_or(u64::MAX))
    }

    /// Joins the queue of `charge`, for `units`. If this waiter is the head, it will ask again at
    /// `next_ask`.
    pub fn join(&mut self, charge: &Charge<'_>, units: u64, mut next_ask: Instant) {
        let name = name_of(charge);
        let is_new = self.queue.as_ref() != Some(&name);
        if is_new {
            // The limit that this waiter was queued for may now admit the next waiter.
            self.leave(Instant::now());
        }

        let mut queues = self.all.queues.lock();
        let queue = queues.entry(name.clone()).or_default();
        if is_new {
            let notify = self.notify.clone();
            queue
                .by_arrival
                .insert(self.arrival, Queued { units, notify });
            queue.units += u128::from(units);
            // Units may have been freed during the call to the store, when there was no queue to
            // wake.
            if self.all.releases.load(SeqCst) != self.releases_seen {
                next_ask = Instant::now();
            }
        }
        if queue.is_head(self.arrival) {
            queue.ask_by(next_ask);
        }
        self.queue = Some(name);
    }

    /// Returns `true` when this waiter is the head and the time to ask has come, or else `false` at
    /// `deadline`.
    pub async fn turn(&mut self, deadline: Instant) -> bool {
        loop {
            let due = self.take_turn_or_tell_when(deadline);
            let Err(wake_at) = due else { return true };
            if Instant::now() >= deadline {
                return false;
            }
            let _ = timeout_at(wake_at, self.notify.notified()).await;
        }
    }

    fn take_turn_or_tell_when(&mut self, deadline: Instant) -> Result<(), Instant> {
        let mut queues = self.all.queues.lock();
        let queue = self.queue.as_ref().and_then(|name| queues.get_mut(name));
        let queue = queue
            .filter(|it| it.is_head(self.arrival))
            .ok_or(deadline)?;
        let next_ask = queue.next_ask.ok_or(deadline)?;
        if Instant::now() < next_ask {
            return Err(next_ask.min(deadline));
        }
        queue.next_ask = None;
        self.releases_seen = self.all.releases.load(SeqCst);
        Ok(())
    }

    /// Leaves after being admitted. The next waiter asks at once, since more may be free.
    pub fn leave_served(&mut self) {
        self.leave(Instant::now());
    }

    /// If this waiter was the head, the next one asks by `next_ask`.
    fn leave(&mut self, next_ask: Instant) {
        let Some(name) = self.queue.take() else {
            return;
        };
        let mut queues = self.all.queues.lock();
        let Some(queue) = queues.get_mut(&name) else {
            return;
        };
        let was_head = queue.is_head(self.arrival);
        queue.units -= queue
            .by_arrival
            .remove(&self.arrival)
            .map_or(0, |it| it.units.into());

        if queue.by_arrival.is_empty() {
            queues.remove(&name);
        } else if was_head {
            queue.ask_by(next_ask);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        // The next waiter may need fewer units.
        self.leave(Instant::now() + POLL_EVERY);
        self.all.waiters.fetch_sub(1, SeqCst);
    }
}

fn name_of(charge: &Charge<'_>) -> QueueName {
    let parts = charge.subject.parts().iter();
    (
        charge.limit.spec.name.id,
        parts.map(|it| it.to_string()).collect(),
    )
}
