//! Ending reservations: what was not used comes back, what was used beyond them is charged, and slots are released.
//!
//! A settlement is a list of [`Entry`]s, one for each cell. It refuses nothing, and is safe to repeat.

use crate::limit::charge::CounterCharge;
use crate::limit::check::{Counters, fits, live, read, spend_on};
use crate::limit::counter::{Counter, Stamp};
use crate::limit::decision::Decision;
use crate::limit::rate::{MAX_LIMIT, Rate};
use crate::limit::status::LimitStatus;
use crate::timestamp::Timestamp;

/// What a settlement does to one cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Its charge fits once. After that, the `Usage` and `Tally` entries up to the next marker change nothing.
    Marker,
    /// Gives back the unused part of these charges. Its own charge's cost is the excess.
    Usage(Vec<Reserved>),
    /// Adds what the `Usage` before it leaves standing in the present period.
    Tally,
    /// Changes nothing.
    Read,
    /// Renews a slot that is still held. It never takes one, so it is harmless if it comes after the release.
    Renew,
    /// Frees a slot.
    Release,
}

/// One charge of a reservation, divided by what became of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reserved {
    /// Names the charge.
    pub stamp: Stamp,
    /// The part that stays.
    pub used: u64,
    /// The part that comes back.
    pub unused: u64,
}

/// Divides `used` among `charges`, the earliest first. Returns them, and the excess.
pub fn divide(charges: &[(Stamp, u64)], used: u64) -> (Vec<Reserved>, u64) {
    let mut parts = Vec::<Reserved>::with_capacity(1);
    let mut left = used;
    for &(stamp, cost) in charges {
        let used = left.min(cost);
        left -= used;

        // Of a charge that was used up only the generation matters, so a long stream's extensions become one.
        match parts.last_mut() {
            Some(last) if last.unused == 0 && last.stamp.generation == stamp.generation => {
                *last = Reserved {
                    stamp,
                    used: (last.used + used).min(MAX_LIMIT),
                    unused: cost - used,
                };
            }
            _ => parts.push(Reserved {
                stamp,
                used,
                unused: cost - used,
            }),
        }
    }
    (parts, left.min(MAX_LIMIT))
}

/// Returns where each cell stands afterwards. A slot's status has a stamp if it was renewed.
pub(crate) fn settle(
    charges: &[impl AsRef<CounterCharge>],
    entries: &[Entry],
    counters: &mut (impl Counters + ?Sized),
    now: Timestamp,
) -> Decision {
    let mut decision = Decision::new(now);
    let mut is_repeat = false;
    let mut standing = 0;
    for (place, (charge, entry)) in charges.iter().zip(entries).enumerate() {
        let charge = charge.as_ref();
        let counter = &mut counters[place];
        match entry {
            Entry::Marker => is_repeat = !mark(charge, counter, now),
            Entry::Usage(reserved) if !is_repeat => {
                standing = give_back(reserved, counter, now).saturating_add(charge.cost);
                overdraw(charge.rate, charge.cost, counter, now);
            }
            Entry::Tally if !is_repeat => overdraw(charge.rate, standing, counter, now),
            Entry::Renew if is_held(charge.rate, counter, now) => {
                decision.push(spend_on(charge, counter, now));
                continue;
            }
            Entry::Release => release(charge.rate, counter, now),
            Entry::Usage(_) | Entry::Tally | Entry::Read | Entry::Renew => {}
        }
        decision.push(status(charge.rate, counter, now));
    }
    decision
}

/// Returns whether this is the first time.
fn mark(charge: &CounterCharge, marker: &mut Option<Counter>, now: Timestamp) -> bool {
    let is_first = fits(charge, marker, now);
    if is_first {
        spend_on(charge, marker, now);
    }
    is_first
}

/// Returns how much was used of the charges that the counter still has.
fn give_back(reserved: &[Reserved], counter: &mut Option<Counter>, now: Timestamp) -> u64 {
    let mut standing: u64 = 0;
    for part in reserved {
        if let Some(counter) = live(counter, now).filter(|it| it.has(part.stamp)) {
            standing = standing.saturating_add(part.used);
            if part.unused > 0 {
                counter.refund(part.stamp, part.unused, now.0);
            }
        }
    }
    standing
}

/// Charges `units` whether or not they fit, up to the most that a counter holds.
fn overdraw(rate: Rate, units: u64, counter: &mut Option<Counter>, now: Timestamp) {
    if units == 0 {
        return;
    }
    let room = MAX_LIMIT - status(rate, counter, now).used();
    if room > 0 {
        spend_on(&CounterCharge::new(rate, units.min(room)), counter, now);
    }
}

fn is_held(rate: Rate, counter: &mut Option<Counter>, now: Timestamp) -> bool {
    let (Rate::Slots { holder, .. }, Some(counter)) = (rate, live(counter, now)) else {
        return false;
    };
    let now = now.0.max(counter.stamp().at);
    counter.slots().is_some_and(|it| it.is_held_by(holder, now))
}

fn release(rate: Rate, counter: &mut Option<Counter>, now: Timestamp) {
    if let Rate::Slots { holder, .. } = rate
        && let Some(slots) = live(counter, now).and_then(Counter::slots)
    {
        slots.refund(holder);
    }
}

fn status(rate: Rate, counter: &Option<Counter>, now: Timestamp) -> LimitStatus {
    read(&CounterCharge::new(rate, 0), counter, now)
}
