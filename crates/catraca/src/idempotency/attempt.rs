//! One try at a key's work, as the code that runs the work sees it.

use std::fmt;
use std::sync::Arc;

use catraca_core::__private::{KeyAction, OwnerReply};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::debts::Debt;
use super::key::Key;
use super::owner::Owner;
use super::tenure::Tenure;
use crate::Error;

/// Every handle on a claim shares one. It ends once, at the latest when the last handle goes.
///
/// Each method that ends it has sent that end on its way, whether or not its future is awaited.
pub struct Attempt {
    pub(super) owner: Arc<Owner>,
    number: u32,
    state: Mutex<State>,
}

struct State {
    /// Taken by whatever ends the attempt.
    tenure: Option<Tenure>,
    mark: Mark,
}

/// What the work has said about its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Nothing, so its result decides.
    None,
    /// The key may be freed.
    NothingHappened,
    /// The key is to be as it was before this attempt.
    NotAttempted,
    /// The effect may have happened.
    OutcomeUnknown,
    /// The work must never run again.
    EffectDone,
    /// A completion was made, and has not been committed.
    Uncommitted,
    /// The attempt has ended, or its end is being recorded.
    Ended,
}

impl Attempt {
    pub(super) fn new(owner: Arc<Owner>, number: u32, tenure: Tenure) -> Arc<Self> {
        let state = State {
            tenure: Some(tenure),
            mark: Mark::None,
        };
        Arc::new(Self {
            owner,
            number,
            state: Mutex::new(state),
        })
    }

    /// Counts from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The same for every attempt at the key.
    pub fn downstream_key(&self) -> String {
        self.owner.key.downstream()
    }

    /// Whether it is at `key`, whatever the fingerprint.
    pub fn is_at(&self, key: &Key) -> bool {
        self.owner.key.name == key.name
    }

    /// The most bytes of a result that is kept.
    pub fn max_result(&self) -> usize {
        self.owner.terms.max_result
    }

    /// When it will have run for `max_run`.
    pub fn overdue_at(&self) -> Instant {
        self.owner.overdue_at()
    }

    /// From now on the effect may have happened, so dropping it no longer withdraws the claim.
    pub fn begin(&self) {
        if let Some(tenure) = &mut self.state.lock().tenure {
            tenure.has_begun = true;
        }
    }

    /// What was last said.
    pub fn mark(&self) -> Mark {
        self.state.lock().mark
    }

    /// It changes nothing once the attempt has ended.
    pub fn set_mark(&self, mark: Mark) {
        let mut state = self.state.lock();
        if state.tenure.is_some() {
            state.mark = mark;
            self.owner.debts.set_effect(mark == Mark::EffectDone);
        }
    }

    /// Whether a charge waits for its end.
    pub fn is_priced(&self) -> bool {
        !self.owner.debts.is_empty()
    }

    pub(crate) fn add_debt(&self, debt: Debt) {
        self.owner.debts.add(debt);
    }

    /// Records that the work is done. `None` is a result that cannot be kept.
    pub fn finish(&self, result: Option<&[u8]>) -> impl Future<Output = Result<(), Error>> + use<> {
        self.end(self.owner.completion(result))
    }

    /// Frees the key.
    pub fn release(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        self.end(self.owner.terms.release(self.owner.token, false))
    }

    /// Takes it back, without forgetting an earlier attempt's unknown outcome.
    pub fn withdraw(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        self.end(self.owner.withdrawal())
    }

    /// Leaves the outcome unknown.
    pub fn abandon(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        self.end(self.owner.abandonment())
    }

    fn end(&self, action: KeyAction) -> impl Future<Output = Result<(), Error>> + use<> {
        let first_try = self.take_tenure(Mark::Ended).map(|it| it.end(action));
        async move {
            match first_try?.await? {
                OwnerReply::Applied | OwnerReply::Completed => Ok(()),
                OwnerReply::Lost => Err(Error::Lost),
            }
        }
    }

    /// Takes the right to end the attempt, and leaves `mark` in its place.
    pub(super) fn take_tenure(&self, mark: Mark) -> Result<Tenure, Error> {
        let mut state = self.state.lock();
        let has_ended = || Error::invalid("this claim has ended: a key is completed once");
        let tenure = state.tenure.take().ok_or_else(has_ended)?;
        state.mark = mark;
        Ok(tenure)
    }

    /// For whoever has taken its tenure.
    pub(super) fn mark_ended(&self) {
        self.state.lock().mark = Mark::Ended;
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("key", &self.owner.key)
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
