//! The task behind one attempt. It claims the key, renews the lease and records the end, so that none of these can be
//! cut short by a caller who goes away.

use std::sync::Arc;
use std::time::Duration;

use catraca_core::__private::{
    ClaimReply, Draft, KeyAction, OwnerReply, OwnerToken, Reply, Request, micros,
};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{Claim, Inner, Key, Terms, no_place};
use crate::error::{overloaded, wrong_reply};
use crate::gauges::{Counted, Gauge};
use crate::{Event, EventKind, Observer, StoreError};

/// Where to report how the first try at recording an ending went.
type FirstTry = oneshot::Sender<Result<OwnerReply, StoreError>>;

/// How the attempt ended, and who wants to hear how the first try at recording that went.
#[derive(Debug)]
pub(super) struct Ending {
    /// `None` if the application's transaction has recorded it.
    pub action: Option<KeyAction>,
    pub reply: FirstTry,
}

/// The answer to a claim. The outer error is a failure of the store, and the inner one is its reason to refuse.
pub(super) type Grant = Result<Result<Claim, ClaimReply>, StoreError>;

/// A grant on its way to a caller who may leave at any moment. A claim that never arrives has run nothing, so it is
/// taken back, where a claim that its caller drops has an unknown outcome.
pub(super) struct Offer(Option<Grant>);

impl Offer {
    /// If the caller has left, the offer is dropped, which takes its claim back.
    fn send(caller: oneshot::Sender<Self>, grant: Grant) {
        let _ = caller.send(Self(Some(grant)));
    }

    pub fn accept(mut self) -> Grant {
        self.0.take().unwrap_or_else(|| Err(wrong_reply()))
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        if let Some(Ok(Ok(unwanted))) = &self.0 {
            drop(unwanted.withdraw());
        }
    }
}

/// Holds a key for one attempt, from its claim until its end is recorded.
pub(super) struct Heartbeat {
    pub inner: Arc<Inner>,
    pub key: Key,
    pub terms: Terms,
    pub owner: OwnerToken,
    /// What lists the key if it comes to be held.
    pub note: Option<Draft>,
}

impl Heartbeat {
    /// Claims the key and gives `caller` the answer. If the claim is granted, it runs until the attempt has ended.
    pub async fn run(self, job: String, caller: oneshot::Sender<Offer>) {
        let offer = |grant| Offer::send(caller, grant);
        let Some(claiming) = self.inner.claiming.try_take(self.key.scope, 1) else {
            return offer(Err(overloaded("too many claims are waiting for the store")));
        };

        let started = Instant::now();
        let claim = self
            .terms
            .claim(&self.key, self.owner, job, self.note.clone());
        let request = Request::Key(&self.key.name, &claim);
        let attempt = match self.inner.breaker.call(request, self.key.scope).await {
            Ok(Reply::Claim(ClaimReply::Claimed { attempt })) => attempt,
            Ok(Reply::Claim(other)) => return offer(Ok(Err(other))),
            Ok(_) => return offer(Err(wrong_reply())),
            Err(error) => {
                self.report_failure(&error);
                offer(Err(error.clone()));
                if error.may_have_written() {
                    // The claim may have landed, or may yet, with nobody to run it.
                    self.withdraw(None).await;
                }
                return;
            }
        };

        let Some(_place) = self.inner.running.try_take(self.key.scope, 1) else {
            // The caller hears once the key is free again, so that a retry does not find it in progress.
            let (reply, withdrawn) = oneshot::channel();
            let refuse = async {
                let _ = withdrawn.await;
                offer(Err(no_place()));
            };
            tokio::join!(self.withdraw(Some(reply)), refuse);
            return;
        };
        drop(claiming);
        let _counted = Counted::new(Gauge::RunningHandlers);

        let (sender, ending) = oneshot::channel();
        let claim = Claim::new(
            self.key,
            self.terms.clone(),
            self.owner,
            attempt,
            started,
            sender,
        );
        offer(Ok(Ok(claim)));

        let last_renewal = started + self.terms.max_run;
        tokio::select! {
            biased;
            () = self.finish(ending, last_renewal) => {}
            () = self.renew_lease(last_renewal) => {}
        }
    }

    /// Takes back a claim whose work never ran.
    async fn withdraw(&self, reply: Option<FirstTry>) {
        let release = self.terms.release(self.owner, true);
        let give_up = Instant::now() + self.terms.lease;
        if self.record(&release, reply, give_up).await == Some(OwnerReply::Applied) {
            self.remove_note().await;
        }
    }

    async fn remove_note(&self) {
        if let Some(note) = &self.note {
            Box::pin(self.inner.remove_note(&self.key, note.stamp)).await;
        }
    }

    /// Waits for the attempt to end, and records how it did.
    async fn finish(&self, ending: oneshot::Receiver<Ending>, last_renewal: Instant) {
        let (action, reply) = match ending.await {
            Ok(Ending {
                action: Some(action),
                reply,
            }) => (action, Some(reply)),
            Ok(Ending { action: None, .. }) => return self.remove_note().await,
            // Dropped, perhaps by a panic. The effect may have happened, so the key is not released.
            Err(_) => (KeyAction::Abandon { owner: self.owner }, None),
        };

        let completing = matches!(action, KeyAction::Complete { .. });
        // Only a result is worth holding the key for. After one lease anything else comes about by itself.
        let hold_until = if completing {
            last_renewal.max(Instant::now())
        } else {
            Instant::now()
        };
        let give_up = hold_until + self.terms.lease;

        match (self.record(&action, reply, give_up).await, action) {
            (Some(OwnerReply::Applied), KeyAction::Abandon { .. }) => {
                self.report(EventKind::Abandoned);
            }
            (Some(OwnerReply::Lost) | None, _) if completing => self.report(EventKind::Lost),
            (Some(OwnerReply::Applied | OwnerReply::Completed), _) => self.remove_note().await,
            _ => {}
        }
    }

    /// Tries until the store answers or it is time to give up.
    async fn record(
        &self,
        action: &KeyAction,
        mut reply: Option<FirstTry>,
        give_up: Instant,
    ) -> Option<OwnerReply> {
        let mut pause = Duration::from_millis(20);
        loop {
            let result = self.send(action).await;
            let settled = result.as_ref().ok().copied();
            if let Some(reply) = reply.take() {
                let _ = reply.send(result);
            }
            if settled.is_some() || Instant::now() >= give_up {
                return settled;
            }

            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Never ends: after its last renewal the attempt may still finish.
    async fn renew_lease(&self, last_renewal: Instant) {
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
                Ok(OwnerReply::Applied) => self.terms.lease / 3,
                Ok(OwnerReply::Completed | OwnerReply::Lost) => break,
                Err(_) => self.terms.lease / 10,
            };
        }

        std::future::pending::<()>().await;
    }

    async fn send(&self, action: &KeyAction) -> Result<OwnerReply, StoreError> {
        let result = match self
            .inner
            .breaker
            .insist(Request::Key(&self.key.name, action), self.key.scope)
            .await
        {
            Ok(Reply::Owner(settled)) => Ok(settled),
            Ok(_) => Err(wrong_reply()),
            Err(error) => Err(error),
        };

        if let Err(error) = &result {
            self.report_failure(error);
        }
        result
    }

    fn report(&self, kind: EventKind) {
        let event = Event::new(kind, self.terms.rule.as_deref(), None);
        self.inner.observers.observe(&event);
    }

    fn report_failure(&self, error: &StoreError) {
        let event = Event::new(EventKind::StoreFailed, self.terms.rule.as_deref(), None);
        self.inner.observers.observe(&event.with_error(error));
    }
}
