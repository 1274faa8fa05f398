//! Checks a policy's balances against those already registered in the books, and registers them.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use catraca_core::__private::books::{
    BalanceId, BooksAction, BooksReply, PolicyBalances, Registry,
};
use catraca_core::CellKey;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::client::BooksClient;
use super::handle::Books;
use crate::error::wrong_reply;
use crate::{Error, StoreError, StoreErrorKind};

const PAUSE: Duration = Duration::from_secs(1);
const ACCOUNTS_AT_ONCE: usize = 2000;

/// The registration of one policy's balances in the books' registry.
pub struct Registration {
    client: Arc<BooksClient>,
    balances: PolicyBalances,
    /// Set once the books have answered. Contains the reason if they refused the policy.
    verdict: OnceLock<Result<(), String>>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

impl Registration {
    /// Creates the registration without contacting the books.
    pub fn new(books: &Books, balances: PolicyBalances) -> Arc<Self> {
        Arc::new(Self {
            client: books.0.clone(),
            balances,
            verdict: OnceLock::new(),
            task: OnceLock::new(),
        })
    }

    /// Fails if this process already knows that the books would refuse the policy. `before` is the registration of
    /// the current policy.
    pub fn check_known(&self, before: Option<&Self>) -> Result<(), String> {
        let mut known = self.client.registry.lock().clone();
        if let Some(before) = before.filter(|it| it.verdict.get().is_none()) {
            known.extend(before.balances.own.iter().cloned());
        }
        self.check_against(&known)
    }

    /// Fails if the books have refused the policy. Until they have answered, a background task keeps retrying.
    pub fn check(self: &Arc<Self>) -> Result<(), Error> {
        if let Some(verdict) = self.verdict.get() {
            return verdict.clone().map_err(Error::Invalid);
        }
        if let Ok(runtime) = Handle::try_current() {
            let task = || AbortOnDropHandle::new(runtime.spawn(keep_asking(Arc::downgrade(self))));
            self.task.get_or_init(task);
        }
        Ok(())
    }

    /// Registers the balances now, and waits for the books' answer.
    pub async fn register(&self) -> Result<(), Error> {
        let registry = match self.send(None).await? {
            Some(registry) => registry,
            None => {
                let found = self.balances_of_accounts().await?;
                self.send(Some(found)).await?.ok_or_else(wrong_reply)?
            }
        };
        let verdict = self.check_against(&registry);
        *self.client.registry.lock() = registry;
        if self.verdict.set(verdict.clone()).is_ok()
            && let Err(cause) = &verdict
        {
            self.client
                .report(&StoreError::new(StoreErrorKind::Misconfigured, cause));
        }
        verdict.map_err(Error::Invalid)
    }

    async fn send(&self, start: Option<Registry>) -> Result<Option<Registry>, StoreError> {
        let action = BooksAction::Register(
            self.client.namespace().clone(),
            self.balances.clone(),
            start,
        );
        match self.client.send(action).await? {
            BooksReply::Registry(registry) => Ok(registry),
            _ => Err(wrong_reply()),
        }
    }

    /// Derives the registry from the existing accounts, for books that predate it. This works even if the journal's
    /// rows were deleted.
    async fn balances_of_accounts(&self) -> Result<Registry, StoreError> {
        let (mut found, mut cursor) = (Registry::new(), Some(CellKey::from([0; 16])));
        while let Some(after) = cursor {
            let accounts;
            (accounts, cursor) = self.client.accounts(None, after, ACCOUNTS_AT_ONCE).await?;
            found.extend(accounts.into_iter().map(|it| BalanceId {
                name: it.balance,
                by: it.subject.into_keys().collect(),
            }));
        }
        Ok(found)
    }

    fn check_against(&self, registry: &Registry) -> Result<(), String> {
        let Some((new, old)) = self.balances.conflict_with(registry) else {
            return Ok(());
        };
        let [new_by, old_by] = [new, old].map(|it| Vec::from_iter(&it.by));
        Err(format!(
            "the books have the balance {old:?} by {old_by:?}, and this policy has {new:?} by {new_by:?} in its place, in which every account would be empty. If the other balance is retired or another service's, add `other_balances = [{old:?}]` at the top of the policy",
            old = old.name,
            new = new.name,
        ))
    }
}

async fn keep_asking(registration: Weak<Registration>) {
    while let Some(registration) = registration.upgrade() {
        // Any store failure has already been reported to the observers.
        if !matches!(registration.register().await, Err(Error::Store(_))) {
            return;
        }
        drop(registration);
        tokio::time::sleep(PAUSE).await;
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.balances.fmt(f)
    }
}
