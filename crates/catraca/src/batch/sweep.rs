//! Paces the deletion of expired cells. Keys are digests, so each step is a fair sample of the table, and no index on
//! the expiry is needed: it would make every hit an index update.

use std::time::Duration;

use catraca_core::CellKey;
use tokio::time::Instant;

/// The most cells that one step looks at.
#[doc(hidden)]
pub const SWEEP_ROWS: u32 = 1000;
const HURRIED_PAUSE: Duration = Duration::from_millis(10);

/// What one step did.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Swept {
    pub seen: u32,
    pub deleted: u32,
    pub last: Option<CellKey>,
}

pub(super) struct Sweeper {
    pub due: Instant,
    pub cursor: CellKey,
    every: Duration,
}

impl Sweeper {
    pub fn new(every: Duration) -> Self {
        let every = every.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        // A random start, or processes that restart often would sweep only the first keys.
        Self {
            due: Instant::now() + every,
            cursor: uuid::Uuid::new_v4().into_bytes().into(),
            every,
        }
    }

    /// Hurries while a tenth or more of the table has expired.
    pub fn advance(&mut self, swept: Option<Swept>) {
        let mut pause = self.every;
        if let Some(Swept {
            seen,
            deleted,
            last,
        }) = swept
        {
            let start = CellKey::from([0; 16]);
            let wrapped = seen < SWEEP_ROWS && self.cursor != start;
            self.cursor = last.filter(|_| seen == SWEEP_ROWS).unwrap_or(start);
            if wrapped || deleted > 0 && deleted * 10 >= seen {
                pause = pause.min(HURRIED_PAUSE);
            }
        }
        self.due = Instant::now() + pause;
    }
}
