//! A timeout on how long a body or a socket may be idle.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// Fires once it has been polled for its whole timeout without a reset.
///
/// A reset does not touch the runtime's timer, so it is cheap enough for every chunk of a stream.
#[derive(Debug)]
pub struct IdleTimer {
    timeout: Duration,
    idle_since: Option<Instant>,
    /// Created on the first poll. Its deadline is never later than the real idle deadline.
    sleep: Option<Pin<Box<Sleep>>>,
}

impl IdleTimer {
    /// A timer that starts with its first poll.
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            idle_since: None,
            sleep: None,
        }
    }

    /// Records activity, so that the next poll starts a full new timeout.
    #[inline]
    pub fn reset(&mut self) {
        self.idle_since = None;
    }

    /// Polls for the timeout. `active_at` returns the time of any activity elsewhere that also restarts it.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        active_at: impl Fn() -> Option<Instant>,
    ) -> Poll<()> {
        let idle_since = *self.idle_since.get_or_insert_with(Instant::now);
        let timeout = self.timeout;
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(sleep(timeout)));
        loop {
            ready!(sleep.as_mut().poll(context));
            let deadline = active_at().map_or(idle_since, |it| it.max(idle_since)) + timeout;
            if deadline <= Instant::now() {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}
