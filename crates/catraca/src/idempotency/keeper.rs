//! The task behind one attempt. It claims the key, renews the lease and records the end, so that none of these can be
//! cut short by a caller who goes away.

use std::sync::Arc;
use std::time::Duration;

use catraca_core::__private::{ClaimReply, KeyAction, OwnerToken, Reply, Request, Settled, micros};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{Claim, Inner, Key, Terms};
use crate::error::wrong_reply;
use crate::{Event, EventKind, Observer, StoreError};

/// How the attempt ended, and who wants to hear how the first try at recording that went.
#[derive(Debug)]
pub(super) struct Ending {
    /// `None` if the application's transaction has recorded it.
    pub action: Option<KeyAction>,
    pub reply: oneshot::Sender<Result<Settled, StoreError>>,
}

pub(super) type Grant = Result<Result<Claim, ClaimReply>, StoreError>;

pub(super) struct Keeper {
    pub inner: Arc<Inner>,
    pub key: Key,
    pub terms: Terms,
    pub owner: OwnerToken,
}

impl Keeper {
    pub async fn run(self, job: String, caller: oneshot::Sender<Grant>) {
        let started = Instant::now();
        let claim = self.terms.claim(&self.key, self.owner, job);
        let attempt = match self
            .inner
            .link
            .call(Request::Key(&self.key.name, &claim))
            .await
        {
            Ok(Reply::Claim(ClaimReply::Claimed { attempt })) => attempt,
            Ok(Reply::Claim(other)) => return drop(caller.send(Ok(Err(other)))),
            Ok(_) => return drop(caller.send(Err(wrong_reply()))),
            Err(error) => {
                self.report_failure(&error);
                let uncertain = error.may_have_written();
                drop(caller.send(Err(error)));
                if uncertain {
                    // The claim may have landed, or may yet, with nobody to run it.
                    self.record(
                        &self.terms.release(self.owner, true),
                        None,
                        Instant::now() + self.terms.lease,
                    )
                    .await;
                }
                return;
            }
        };

        let (sender, ending) = oneshot::channel();
        let claim = Claim::new(
            self.key,
            self.terms.clone(),
            self.owner,
            attempt,
            started,
            sender,
        );
        if let Err(Ok(Ok(unwanted))) = caller.send(Ok(Ok(claim))) {
            drop(unwanted.withdraw());
        }
        let last_renewal = started + self.terms.max_run;
        tokio::select! {
            biased;
            () = self.finish(ending, last_renewal) => {}
            () = self.heartbeat(last_renewal) => {}
        }
    }

    async fn finish(&self, ending: oneshot::Receiver<Ending>, last_renewal: Instant) {
        let (action, reply) = match ending.await {
            Ok(Ending {
                action: Some(action),
                reply,
            }) => (action, Some(reply)),
            Ok(Ending { action: None, .. }) => return,
            // Dropped, perhaps by a panic. The effect may have happened, so the key is not released.
            Err(_) => (KeyAction::Abandon { owner: self.owner }, None),
        };
        let completing = matches!(action, KeyAction::Complete { .. });
        // Only a result is worth holding the key for. After one lease anything else comes about by itself.
        let give_up = if completing {
            last_renewal.max(Instant::now())
        } else {
            Instant::now()
        } + self.terms.lease;
        match (self.record(&action, reply, give_up).await, action) {
            (Some(Settled::Applied), KeyAction::Abandon { .. }) => {
                self.report(EventKind::Abandoned);
            }
            (Some(Settled::Lost) | None, _) if completing => self.report(EventKind::Lost),
            _ => {}
        }
    }

    /// Tries until the store answers or it is time to give up.
    async fn record(
        &self,
        action: &KeyAction,
        mut reply: Option<oneshot::Sender<Result<Settled, StoreError>>>,
        give_up: Instant,
    ) -> Option<Settled> {
        let mut pause = Duration::from_millis(20);
        loop {
            let result = self.send(action).await;
            let settled = result.as_ref().ok().copied();
            drop(reply.take().map(|reply| reply.send(result)));
            if settled.is_some() || Instant::now() >= give_up {
                return settled;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Never ends: after its last renewal the attempt may still finish.
    async fn heartbeat(&self, last_renewal: Instant) {
        let renew = KeyAction::Renew {
            owner: self.owner,
            lease: micros(self.terms.lease),
        };
        let mut pause = self.terms.lease / 3;
        loop {
            sleep(pause).await;
            if Instant::now() > last_renewal {
                break;
            }
            pause = match self.send(&renew).await {
                Ok(Settled::Applied) => self.terms.lease / 3,
                Ok(Settled::Completed | Settled::Lost) => break,
                Err(_) => self.terms.lease / 10,
            };
        }
        std::future::pending::<()>().await;
    }

    async fn send(&self, action: &KeyAction) -> Result<Settled, StoreError> {
        match self
            .inner
            .link
            .insist(Request::Key(&self.key.name, action))
            .await
        {
            Ok(Reply::Settled(settled)) => Ok(settled),
            Ok(_) => Err(wrong_reply()),
            Err(error) => Err(error),
        }
        .inspect_err(|error| self.report_failure(error))
    }

    fn report(&self, kind: EventKind) {
        self.inner
            .observers
            .observe(&Event::new(kind, self.terms.rule.as_deref(), None));
    }

    fn report_failure(&self, error: &StoreError) {
        let event = Event::new(EventKind::StoreFailed, self.terms.rule.as_deref(), None);
        self.inner.observers.observe(&event.with_error(error));
    }
}
