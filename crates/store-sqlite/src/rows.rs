//! Loading and saving cells within one transaction.

use std::collections::BTreeMap;

use catraca_core::{CellKey, Write};
use rusqlite::{CachedStatement, OptionalExtension, Result, Row, Transaction};

pub(crate) struct Rows<'t> {
    /// Where each loaded cell is, so that saving it needs no second search.
    rowids: BTreeMap<CellKey, i64>,
    load: CachedStatement<'t>,
    insert: CachedStatement<'t>,
    update: CachedStatement<'t>,
    delete: CachedStatement<'t>,
}

impl<'t> Rows<'t> {
    pub fn new(transaction: &'t Transaction<'_>) -> Result<Self> {
        Ok(Self {
            rowids: BTreeMap::new(),
            load: transaction.prepare_cached(include_str!("sql/load.sql"))?,
            insert: transaction.prepare_cached(include_str!("sql/insert.sql"))?,
            update: transaction.prepare_cached(include_str!("sql/update.sql"))?,
            delete: transaction.prepare_cached(include_str!("sql/delete.sql"))?,
        })
    }

    pub fn load(&mut self, key: CellKey) -> Result<Option<Vec<u8>>> {
        let read = |row: &Row<'_>| {
            self.rowids.insert(key, row.get(0)?);
            // A value of another type reads as empty, which is corrupt for its own call alone.
            Ok(row.get_ref(1)?.as_bytes().unwrap_or_default().to_vec())
        };
        self.load.query_row([key.as_bytes()], read).optional()
    }

    /// Takes at most one write for each cell that was loaded.
    pub fn save<'w>(mut self, writes: impl IntoIterator<Item = &'w Write>) -> Result<()> {
        for write in writes {
            let (key, expires_at) = (write.key(), write.expires_at().as_unix_micros() as i64);
            match (self.rowids.get(&key), write.value()) {
                (None, Some(value)) => self.insert.execute((key.as_bytes(), expires_at, value))?,
                (Some(rowid), Some(value)) => self.update.execute((rowid, expires_at, value))?,
                (Some(rowid), None) => self.delete.execute([rowid])?,
                (None, None) => 0,
            };
        }
        Ok(())
    }
}
