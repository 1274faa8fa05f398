//! Takes over a keyed or priced handler whose request was dropped.
//!
//! Its future cannot leave the worker's thread, and spawning there panics outside the worker's
//! tasks, which a drop must never do. So the drop only sends it to a task that spawns it.

use actix_web::rt::spawn;
use catraca_http::__adapter::{Adopt, Orphan};
use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::convert::Outgoing;

pub(crate) type Handling = LocalBoxFuture<'static, Outgoing>;

/// Its task ends with its last clone. Only requests that hold a key or credit are sent to it.
#[derive(Clone, Debug)]
pub(crate) struct Adopter(UnboundedSender<Orphan<Handling>>);

impl Adopter {
    pub fn start() -> Self {
        let (sender, mut orphans) = unbounded_channel();
        spawn(async move {
            while let Some(orphan) = orphans.recv().await {
                spawn(orphan);
            }
        });
        Self(sender)
    }
}

impl Adopt<Handling> for Adopter {
    fn adopt(&self, work: Orphan<Handling>) {
        // If the worker has stopped, the handler is dropped, and its key's outcome is unknown.
        let _ = self.0.send(work);
    }
}
