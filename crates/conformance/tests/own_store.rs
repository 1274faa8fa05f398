//! A store in a Tokio mutex. A real one takes its database's locks and writes in one transaction.

use std::collections::HashMap;

use catraca_core::{
    CellKey, Clock, Namespace, Op, Outcome, Store, StoreError, Timestamp, async_trait,
};
use tokio::sync::Mutex;

struct Cell {
    value: Vec<u8>,
    expires_at: Timestamp,
}

struct MapStore<C> {
    namespace: Namespace,
    clock: C,
    cells: Mutex<HashMap<CellKey, Cell>>,
}

#[async_trait]
impl<C: Clock> Store for MapStore<C> {
    async fn execute(&self, op: &Op<'_>) -> Result<Outcome, StoreError> {
        // 1. Lock `op.keys()`. This store has one lock for all.
        let op = op.bind(&self.namespace);
        let mut cells = self.cells.lock().await;

        // 2. Read the clock, now that the locks are held, and decide.
        let now = self.clock.now();
        let (outcome, writes) = op.apply(|key| cells.get(key).map(|cell| &cell.value[..]), now)?;

        // 3. Free space when convenient, and never early. No answer depends on it.
        if cells.len() == cells.capacity() {
            cells.retain(|_, cell| cell.expires_at > now);
        }

        // 4. Save every write, or none.
        for write in writes {
            match write.value() {
                Some(value) => cells.insert(
                    write.key(),
                    Cell {
                        value: value.into(),
                        expires_at: write.expires_at(),
                    },
                ),
                None => cells.remove(&write.key()),
            };
        }
        Ok(outcome)
    }
}

catraca_conformance::suite!(async |clock| MapStore {
    namespace: Namespace::default(),
    clock,
    cells: Mutex::default()
});
