//! Keeps the leases of slots and keys.
//!
//! Most leases end long before their first renewal. So each runtime has one renewer, which holds
//! them all under one timer, and gives a lease a task only when that renewal falls due.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::{Handle, Id};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::detached::Boxed;

static RENEWERS: RwLock<Vec<(Id, Arc<Renewer>)>> = RwLock::new(Vec::new());

/// When an upkeep falls due, and a number that sets it apart from others of that moment.
type Ticket = (Instant, u64);

/// What keeps one lease, or ends it when its time is up. Dropping this calls that off.
#[must_use]
pub struct Upkeep {
    renewer: Arc<Renewer>,
    ticket: Ticket,
}

#[derive(Default)]
struct Renewer {
    schedule: Mutex<Schedule>,
    /// Something falls due before the alarm.
    sooner: Notify,
}

#[derive(Default)]
struct Schedule {
    waiting: BTreeMap<Ticket, Boxed<()>>,
    running: BTreeMap<Ticket, AbortOnDropHandle<()>>,
    issued: u64,
    /// When the renewer wakes by itself.
    alarm: Option<Instant>,
}

impl Upkeep {
    /// Runs `work` on `runtime` from the moment `due`.
    pub(crate) fn start_at(
        runtime: &Handle,
        due: Instant,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let work = Box::pin(work);
        let renewer = Renewer::of(runtime);
        let mut schedule = renewer.schedule.lock();
        schedule.issued += 1;
        let ticket = (due, schedule.issued);
        schedule.waiting.insert(ticket, work);
        if schedule.alarm.is_none_or(|alarm| due < alarm) {
            schedule.alarm = Some(due);
            renewer.sooner.notify_one();
        }
        drop(schedule);
        Self { renewer, ticket }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        let mut schedule = self.renewer.schedule.lock();
        let waiting = schedule.waiting.remove(&self.ticket);
        let running = schedule.running.remove(&self.ticket);
        // The work may be the last owner of a store, so it goes only after the lock.
        drop(schedule);
        drop((waiting, running));
    }
}

impl Renewer {
    fn of(runtime: &Handle) -> Arc<Self> {
        let id = runtime.id();
        let find = |renewers: &[(Id, Arc<Self>)]| {
            let (_, renewer) = renewers.iter().find(|(other, _)| *other == id)?;
            Some(renewer.clone())
        };
        if let Some(renewer) = find(&RENEWERS.read()) {
            return renewer;
        }

        let mut renewers = RENEWERS.write();
        if let Some(renewer) = find(&renewers) {
            return renewer;
        }
        let renewer = Arc::<Self>::default();
        renewers.push((id, renewer.clone()));
        // A runtime that has stopped drops the task at once, which takes this lock.
        drop(renewers);
        runtime.spawn(renewer.clone().run(Listed(id)));
        renewer
    }

    /// Ends only with its runtime.
    async fn run(self: Arc<Self>, _listed: Listed) {
        loop {
            match self.start_what_is_due() {
                Some(alarm) => _ = timeout_at(alarm, self.sooner.notified()).await,
                None => self.sooner.notified().await,
            }
        }
    }

    /// Returns when to look again.
    fn start_what_is_due(&self) -> Option<Instant> {
        let now = Instant::now();
        let mut schedule = self.schedule.lock();
        while let Some(first) = schedule
            .waiting
            .first_entry()
            .filter(|it| it.key().0 <= now)
        {
            let (ticket, work) = first.remove_entry();
            let task = AbortOnDropHandle::new(tokio::spawn(work));
            schedule.running.insert(ticket, task);
        }

        // An alarm stays though its lease has ended, or each new lease would have to wake us.
        let next = schedule.waiting.keys().next().map(|(due, _)| *due);
        schedule.alarm = schedule.alarm.filter(|alarm| *alarm > now).or(next);
        schedule.alarm
    }
}

/// Takes a runtime's renewer off the list when that runtime stops.
struct Listed(Id);

impl Drop for Listed {
    fn drop(&mut self) {
        RENEWERS.write().retain(|(id, _)| *id != self.0);
    }
}

impl fmt::Debug for Upkeep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upkeep").field(&self.ticket).finish()
    }
}
