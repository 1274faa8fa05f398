//! Brings a call's charge or release to the books, once, through outages and lost replies.

use std::sync::Arc;
use std::time::Duration;

use catraca_core::__private::books::{Bill, BooksAction, Call, LAPSED_KEPT_FOR};
use tokio::time::{Instant, sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::clerk::Clerk;
use crate::gauges::{Counted, Gauge};
use crate::{EventKind, StoreError};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Ending {
    pub clerk: Arc<Clerk>,
    pub call: Call,
    /// `None` only gives the holds back.
    pub bill: Option<Bill>,
    /// So that a drain waits for it.
    pub _open: TaskTrackerToken,
}

impl Ending {
    /// Tries once. After a failure it goes on in the background.
    pub async fn run(self) -> Result<(), StoreError> {
        let first_try = self.send().await;
        if first_try.is_err() {
            tokio::spawn(self.retry());
        }
        first_try
    }

    async fn retry(self) {
        let _counted = self
            .bill
            .as_ref()
            .map(|_| Counted::new(Gauge::WaitingCharges));
        let give_up = Instant::now() + self.worth_trying_for();
        let mut pause = FIRST_PAUSE;
        while Instant::now() < give_up {
            sleep(pause).await;
            if self.send().await.is_ok() {
                return;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A hold that is not given back lapses by itself.
    fn worth_trying_for(&self) -> Duration {
        let lease = self
            .call
            .payers
            .iter()
            .map(|it| it.lease)
            .max()
            .unwrap_or(0);
        match self.bill {
            Some(_) => Duration::from_micros(lease + LAPSED_KEPT_FOR),
            None => Duration::from_micros(lease),
        }
    }

    async fn send(&self) -> Result<(), StoreError> {
        let end = BooksAction::End(self.call.clone(), self.bill.clone());
        self.clerk.send(end).await?;
        if let Some(bill) = &self.bill {
            self.clerk.tell(EventKind::Charged, &bill.price);
            if bill.estimated {
                self.clerk.tell(EventKind::Unreported, &bill.price);
            }
        }
        Ok(())
    }
}
