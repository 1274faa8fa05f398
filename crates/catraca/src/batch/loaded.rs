//! The cells of a batch, between a SQL store's loading and saving them.

use std::collections::BTreeMap;

use catraca_core::{BoundOp, CellKey, Timestamp, Write};

use super::Answer;

#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Loaded {
    cells: BTreeMap<CellKey, Cell>,
}

#[derive(Debug, Default)]
struct Cell {
    value: Option<Vec<u8>>,
    locked: bool,
    write: Option<Write>,
}

impl Loaded {
    /// Every key of `ops`, as absent and unlocked.
    pub fn for_ops<'a>(ops: impl IntoIterator<Item = &'a BoundOp>) -> Self {
        Self {
            cells: ops
                .into_iter()
                .flat_map(BoundOp::keys)
                .map(|key| (*key, Cell::default()))
                .collect(),
        }
    }

    /// Distinct, and in the one order in which every process locks.
    pub fn keys(&self) -> impl Iterator<Item = CellKey> {
        self.cells.keys().copied()
    }

    pub fn set(&mut self, key: CellKey, value: Option<Vec<u8>>, locked: bool) {
        self.cells.insert(
            key,
            Cell {
                value,
                locked,
                write: None,
            },
        );
    }

    pub fn value(&self, key: CellKey) -> Option<&[u8]> {
        let cell = self.cells.get(&key)?;
        cell.write
            .as_ref()
            .map_or(cell.value.as_deref(), Write::value)
    }

    /// Applies `op` on top of those before it. It is blocked if it would write without holding all its locks.
    pub fn apply(&mut self, op: &BoundOp, now: Timestamp) -> Answer {
        let (outcome, writes) = match op.apply(|key| self.value(*key), now) {
            Ok(applied) => applied,
            Err(error) => return Some(Err(error)),
        };
        if !writes.is_empty()
            && !op
                .keys()
                .iter()
                .all(|key| self.cells.get(key).is_some_and(|cell| cell.locked))
        {
            return None;
        }
        for write in writes {
            let cell = self.cells.entry(write.key()).or_default();
            cell.write = Some(write);
        }
        Some(Ok(outcome))
    }

    /// The last write to each cell.
    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.cells.values().filter_map(|cell| cell.write.as_ref())
    }
}
