//! The operations that settle a meter's lines.

use std::sync::Arc;

use catraca_core::__private::{Entry, Stamp, divide};

use super::Meters;
use super::line::Line;
use super::owned::OwnedCharge;
use crate::limiter::{Inner, MAX_LIMITS};

/// A marker, the counter, its tally, and what was announced.
const MOST_CELLS_OF_A_LINE: usize = 4;

/// One operation on a store. There is an entry for each charge.
pub(super) struct Call {
    pub is_local: bool,
    pub charges: Vec<OwnedCharge>,
    pub entries: Vec<Entry>,
    /// The tenant of its latest marker.
    marked: Option<Option<String>>,
}

/// The calls of one store.
struct Calls<'a> {
    limiter: &'a Inner,
    is_local: bool,
    calls: Vec<Call>,
}

/// There is one, unless there are many cells or a fallback store has some. The last is sent first.
pub(super) fn calls_for(lines: Vec<Line>, limiter: &Inner) -> Vec<Call> {
    let [mut shared, mut local] = [false, true].map(|is_local| Calls {
        limiter,
        is_local,
        calls: Vec::new(),
    });
    for line in lines {
        let used = line.used();
        if !line.charged_locally.is_empty() {
            local.add(line.charge.clone(), &line.charged_locally, used);
        }
        shared.add(line.charge, &line.charged, used);
    }
    shared.calls.append(&mut local.calls);
    shared.calls
}

impl Calls<'_> {
    /// Adds what the store, which has `charged` so much of `cell`, must do to leave `used`.
    fn add(&mut self, mut cell: OwnedCharge, charged: &[(Stamp, u64)], used: u64) {
        if cell.limit.is_concurrent() {
            cell.cost = 0;
            return self.with_room(1).push(cell, Entry::Release);
        }

        let (reserved, excess) = divide(charged, used);
        let warning_cells = cell.limit.warning_cells().filter(|_| !self.is_local);
        if excess == 0 && reserved.iter().all(|it| it.unused == 0) && warning_cells.is_none() {
            return;
        }

        let limiter = self.limiter;
        let may_be_repeated = !limiter.counters_of(self.is_local).answers_at_once;
        let call = self.with_room(MOST_CELLS_OF_A_LINE);
        let subject = cell.subject.clone();
        if may_be_repeated {
            call.mark(&limiter.meters, subject.first());
        }
        cell.cost = excess;
        call.push(cell, Entry::Usage(reserved));
        if let Some([tally, announced]) = warning_cells {
            let cell = |limit, cost| OwnedCharge {
                limit,
                subject: Arc::clone(&subject),
                cost,
            };
            // Its cost only tells a store that it may need room.
            call.push(cell(tally, 1), Entry::Tally);
            call.push(cell(announced, 0), Entry::Read);
        }
    }

    fn with_room(&mut self, cells: usize) -> &mut Call {
        let fits = |call: &Call| call.charges.len() + cells <= MAX_LIMITS;
        if !self.calls.last().is_some_and(fits) {
            self.calls.push(Call {
                is_local: self.is_local,
                charges: Vec::with_capacity(MOST_CELLS_OF_A_LINE),
                entries: Vec::with_capacity(MOST_CELLS_OF_A_LINE),
                marked: None,
            });
        }
        self.calls.last_mut().expect("there is one now")
    }
}

impl Call {
    #[inline]
    fn push(&mut self, charge: OwnedCharge, entry: Entry) {
        self.charges.push(charge);
        self.entries.push(entry);
    }

    /// On a cluster each tenant's cells are settled by themselves, so each needs a marker.
    fn mark(&mut self, meters: &Meters, tenant: Option<&String>) {
        if self.marked.as_ref().is_some_and(|it| it.as_ref() == tenant) {
            return;
        }
        self.marked = Some(tenant.cloned());
        let id = meters.numbers.next().to_string();
        let marker = OwnedCharge {
            limit: meters.marker.clone(),
            subject: tenant.cloned().into_iter().chain([id]).collect(),
            cost: 1,
        };
        self.push(marker, Entry::Marker);
    }
}
