use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The origin, and the credential that is used there.
pub(crate) type Sender = [String; 2];

/// Until when each sender was told to stop, so that one task's 429 holds back the others.
#[derive(Default)]
pub(crate) struct Pauses(Mutex<HashMap<Sender, (Instant, Duration)>>);

impl Pauses {
    pub fn left(&self, sender: &Sender) -> Option<Duration> {
        let (since, length) = *self.0.lock().get(sender)?;
        length
            .checked_sub(since.elapsed())
            .filter(|left| !left.is_zero())
    }

    pub fn extend(&self, sender: &Sender, length: Duration) {
        let mut pauses = self.0.lock();
        if pauses.len() == pauses.capacity() {
            pauses.retain(|_, (since, length)| since.elapsed() < *length);
        }
        let left = pauses
            .get(sender)
            .map(|(since, length)| length.saturating_sub(since.elapsed()));
        pauses.insert(
            sender.clone(),
            (Instant::now(), left.unwrap_or_default().max(length)),
        );
    }
}
