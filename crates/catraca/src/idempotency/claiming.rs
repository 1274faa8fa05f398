//! Asking the store for a key, within this process's bounds.

use std::sync::Arc;

use catraca_core::__private::{ClaimReply, KeyAction, OwnerToken, Reply};
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::Idempotency;
use super::attempt::Attempt;
use super::key::Key;
use super::owner::Owner;
use super::tenure::Tenure;
use super::terms::Terms;
use crate::error::{overloaded, wrong_reply};
use crate::gauges::{Counted, Gauge};
use crate::label::Label;
use crate::observer::Attributes;
use crate::{Error, Event, EventKind, KeyState, Observer, StoreError};

/// What a claim gives the code that runs the work.
#[derive(Debug)]
pub enum Turn {
    /// The work is to be done. Until it has [begun](Attempt::begin), dropping this withdraws it.
    Run(Arc<Attempt>),
    /// It was done, with this result.
    Replay(Vec<u8>),
}

/// Claims `key` under a rule's own terms. The events name `caller`.
pub async fn claim_for(
    keys: &Idempotency,
    terms: &Terms,
    key: &Key,
    label: &Label,
    caller: Option<&dyn Attributes>,
) -> Result<Turn, Error> {
    if key.is_empty {
        return Err(Error::invalid(
            "an idempotency key cannot be empty, or all work without one would run only once",
        ));
    }

    let turn = match keys.start_attempt(key, terms, String::new(), label).await? {
        Ok(attempt) => Turn::Run(attempt),
        Err(ClaimReply::Replay(result)) => Turn::Replay(result),
        Err(ClaimReply::SealedReplay(sealed)) => Turn::Replay(keys.open(key, &sealed)?),
        Err(other) => return Err(refusal(&other)),
    };
    let kind = match &turn {
        Turn::Run(attempt) if attempt.number() == 1 => EventKind::Claimed,
        Turn::Run(_) => EventKind::TookOver,
        Turn::Replay(_) => EventKind::Replayed,
    };
    let event = Event::new(kind, terms.rule.as_deref(), caller);
    keys.0.observers.observe(&event);
    Ok(turn)
}

impl Idempotency {
    /// The inner error is the store's reason to refuse. If this future is dropped, the claim is
    /// withdrawn, even while it is on its way.
    pub(super) async fn start_attempt(
        &self,
        key: &Key,
        terms: &Terms,
        job: String,
        label: &Label,
    ) -> Result<Result<Arc<Attempt>, ClaimReply>, Error> {
        // Taken first, so that a drain cannot miss a claim that it did not refuse.
        let tracked = self.0.attempts.token();
        if self.0.is_draining() {
            return Err(overloaded("this process is shutting down").into());
        }
        // Only new work needs a place. Looking first spares the store a claim and its withdrawal.
        if !self.0.running.has_room(key.scope) && !Box::pin(self.is_done(key)).await? {
            return Err(no_place().into());
        }
        let claiming = self.0.claiming.try_take(key.scope, 1);
        let claiming = claiming.ok_or_else(too_many_claims)?;

        let owner = self.new_owner(key, terms, label)?;
        let mut tenure = Tenure::new(owner.clone(), claiming, tracked);
        let number = match owner.claim(job).await {
            Ok(ClaimReply::Claimed { attempt }) => attempt,
            // The claim may have landed, or may yet, so the tenure's drop withdraws it.
            Err(error) if error.may_have_written() => return Err(error.into()),
            refused => {
                tenure.refused();
                return Ok(Err(refused?));
            }
        };

        let Some(share) = self.0.running.try_take(key.scope, 1) else {
            // The caller hears once the key is free, so that a retry does not find it in progress.
            let _ = tenure.end(owner.withdrawal()).await;
            return Err(no_place().into());
        };
        tenure.granted((share, Counted::new(Gauge::RunningHandlers)));
        Ok(Ok(Attempt::new(owner, number, tenure)))
    }

    fn new_owner(&self, key: &Key, terms: &Terms, label: &Label) -> Result<Arc<Owner>, Error> {
        let no_runtime = |_| Error::invalid("a claim needs a Tokio runtime, which keeps its lease");
        Ok(Arc::new(Owner {
            runtime: Handle::try_current().map_err(no_runtime)?,
            keys: self.0.clone(),
            key: *key,
            terms: terms.clone(),
            token: OwnerToken(self.0.tokens.next().to_le_bytes()),
            note: terms.note(key, label, &self.0.seals),
            started: Instant::now(),
            debts: Default::default(),
        }))
    }

    async fn is_done(&self, key: &Key) -> Result<bool, StoreError> {
        let state = self.call(key, &KeyAction::Inspect).await?;
        Ok(matches!(
            state,
            Reply::State(KeyState::Done { .. }) | Reply::SealedState(_)
        ))
    }
}

fn no_place() -> StoreError {
    overloaded("too many idempotent operations are running: see `max_running`")
}

fn too_many_claims() -> StoreError {
    overloaded("too many claims are waiting for the store")
}

/// The error for a claim that the store did not grant.
pub(super) fn refusal(reply: &ClaimReply) -> Error {
    match reply {
        ClaimReply::InProgress { .. } => Error::InProgress,
        ClaimReply::Mismatch => Error::KeyReused,
        ClaimReply::Unknown => Error::OutcomeUnknown,
        ClaimReply::TooLarge => Error::NotReplayable,
        ClaimReply::Retired => Error::Lost,
        ClaimReply::Claimed { .. } | ClaimReply::Replay(_) | ClaimReply::SealedReplay(_) => {
            wrong_reply().into()
        }
    }
}
