//! Completion inside the application's transaction, as far as it is the same for every database.

use std::fmt;

use catraca_core::__private::{KeyAction, OwnerReply, Reply, Request, running_record};
use catraca_core::{BoundOp, CellKey, Namespace, Op, Write};
use tokio::sync::oneshot;

use super::claim::send_ending;
use super::heartbeat::Ending;
use super::{Claim, Mark};
use crate::{Error, StoreError, Timestamp};

/// A result that is ready to commit with the application's transaction, which makes the effect happen exactly once.
///
/// Hand it, with the transaction, to `commit` on the SQLite or Postgres store. That is the only way to get the result
/// back, so a forgotten commit does not compile. Dropping it leaves the outcome unknown.
#[must_use = "pass it, with the transaction, to the store's `commit`"]
pub struct Completion<T> {
    claim: Claim,
    action: KeyAction,
    heartbeat: oneshot::Sender<Ending>,
    result: T,
}

#[doc(hidden)]
impl Claim {
    pub fn completion_of<T>(
        &self,
        bytes: Option<&[u8]>,
        result: T,
    ) -> Result<Completion<T>, Error> {
        let action = self.0.terms.complete(&self.0.key, self.0.owner, bytes);
        let heartbeat = self.take_heartbeat(Mark::Uncommitted)?;

        Ok(Completion {
            claim: self.share(),
            action,
            heartbeat,
            result,
        })
    }
}

/// For the stores. Not part of the API.
#[doc(hidden)]
impl<T> Completion<T> {
    fn bind(&self, namespace: &Namespace) -> BoundOp {
        Op::new(Request::Key(&self.claim.0.key.name, &self.action), None).bind(namespace)
    }

    /// The record that the transaction must lock and load.
    pub fn record_key(&self, namespace: &Namespace) -> CellKey {
        self.bind(namespace).keys()[0]
    }

    /// The write that completes `record`, if this attempt still owns it.
    pub fn fence(
        &self,
        namespace: &Namespace,
        record: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<Write, Error> {
        if record.is_none() {
            return Err(self.record_is_absent());
        }

        let (outcome, mut writes) = self.bind(namespace).apply(|_| record, now)?;
        if outcome.0 != Reply::Owner(OwnerReply::Applied) {
            return Err(Error::Lost);
        }
        writes.pop().ok_or(Error::Lost)
    }

    /// The write that completes the record, for a store that itself checks that this attempt still owns it.
    pub fn write(&self, namespace: &Namespace, now: Timestamp) -> Write {
        let attempt = &self.claim.0;
        let record = running_record(attempt.key.fingerprint, attempt.owner, attempt.number);
        self.fence(namespace, Some(&record), now)
            .expect("an attempt owns the record that is made of it")
    }

    /// Within the first lease nobody can have taken the record over and removed it.
    pub fn record_is_absent(&self) -> Error {
        let attempt = &self.claim.0;
        if attempt.started.elapsed() < attempt.terms.lease {
            Self::other_database()
        } else {
            Error::Lost
        }
    }

    pub fn other_database() -> Error {
        Error::invalid(
            "the transaction cannot see this claim: begin it after the claim, on the database that holds the \
             idempotency keys, and commit it through the store that made the claim",
        )
    }

    /// Stops the heartbeat after the transaction has committed, and gives the result back.
    pub fn committed(self) -> T {
        self.claim.0.state.lock().mark = Mark::Ended;
        // There is nothing left to record, so there is no answer to wait for.
        drop(send_ending(self.heartbeat, None));
        self.result
    }

    /// Takes the attempt back at once, unless the transaction did commit after all. Then the future gives the result.
    pub fn failed(self, cause: Error) -> impl Future<Output = Result<T, Error>> {
        let attempt = &self.claim.0;
        let release = attempt.terms.release(attempt.owner, true);
        let (released, result) = self.end(release);

        async move {
            match (released.await, cause) {
                (Ok(OwnerReply::Completed), _) => Ok(result),
                (Ok(OwnerReply::Lost), Error::Store(_) | Error::Database(_)) => Err(Error::Lost),
                (_, cause) => Err(cause),
            }
        }
    }

    /// For a transaction that seems to have committed. It gives the result only if the store has the record. Otherwise the effect
    /// may have committed alone, so the outcome is unknown.
    pub async fn confirmed(self) -> Result<T, Error> {
        let owner = self.claim.0.owner;
        let (abandoned, result) = self.end(KeyAction::Abandon { owner });

        match abandoned.await.map_err(StoreError::with_possible_write)? {
            OwnerReply::Completed => Ok(result),
            OwnerReply::Lost => Err(Error::Lost),
            OwnerReply::Applied => Err(Error::invalid(
                "the key's result was not committed: run the fence in the outermost transaction, and commit that",
            )),
        }
    }

    /// `action` waits for the record's lock and leaves a done record alone, so its answer tells how the transaction ended.
    fn end(self, action: KeyAction) -> (impl Future<Output = Result<OwnerReply, StoreError>>, T) {
        self.claim.0.state.lock().mark = Mark::Ended;
        (send_ending(self.heartbeat, Some(action)), self.result)
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("key", &self.claim.0.key)
            .finish_non_exhaustive()
    }
}
