//! A guess at the server's time, for deciding before the server has been asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use catraca::{Clock, Timestamp};
use parking_lot::Mutex;

use crate::text::SERVER_TIME;

/// How far the server's clock may be past a guess. A write that is later than that is decided again.
const LONGEST_LAG: Duration = Duration::from_millis(250);

pub(crate) struct ServerClock {
    pub injected: Option<Arc<dyn Clock>>,
    /// At this instant, the server's clock had reached at least this time.
    anchor: Mutex<(Instant, Timestamp)>,
}

impl ServerClock {
    pub fn new(injected: Option<Arc<dyn Clock>>) -> Self {
        Self {
            injected,
            anchor: Mutex::new((Instant::now(), Timestamp::default())),
        }
    }

    /// Behind the server's clock by about the way of one reply, and never ahead while that clock runs evenly.
    pub fn guess(&self) -> Timestamp {
        let (instant, time) = *self.anchor.lock();
        self.or_injected(time + instant.elapsed())
    }

    /// Learns from a reply that has just come, to a statement that was `sent` earlier. Returns the time to decide by.
    pub fn observe(&self, server_time: Timestamp, sent: Instant) -> Timestamp {
        let mut anchor = self.anchor.lock();
        let (instant, time) = *anchor;
        let was_behind = server_time > time + instant.elapsed();
        let was_ahead = sent >= instant && server_time < time + (sent - instant);
        if was_behind || was_ahead {
            *anchor = (Instant::now(), server_time);
        }
        self.or_injected(server_time)
    }

    /// The condition, in SQL, under which a decision that was made at `guess` may be written.
    pub fn confirms(&self, guess: Timestamp) -> String {
        if self.injected.is_some() {
            return "true".into();
        }
        let earliest = guess.as_unix_micros();
        let latest = (guess + LONGEST_LAG).as_unix_micros();
        format!("{SERVER_TIME} BETWEEN {earliest} AND {latest}")
    }

    /// The time, in SQL.
    pub fn expression(&self) -> String {
        match &self.injected {
            Some(clock) => clock.now().as_unix_micros().to_string(),
            None => SERVER_TIME.into(),
        }
    }

    pub fn or_injected(&self, server_time: Timestamp) -> Timestamp {
        self.injected
            .as_ref()
            .map_or(server_time, |clock| clock.now())
    }
}
