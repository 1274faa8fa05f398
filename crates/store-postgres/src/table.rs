//! The two tables of cells. A batch is decided and written in the same way on both.

use catraca::Timestamp;

use crate::database::Database;
use crate::journal::Journal;
use crate::prepared::Prepared;
use crate::text::SERVER_TIME;

pub(crate) struct Table {
    /// Quoted.
    pub name: String,
    /// Writes the guesses that are right.
    pub guess: Prepared,
    /// Only the books have one.
    pub journal: Option<Journal>,
}

impl Table {
    /// Limits and keys. An expired cell is as good as none, and a sweep deletes its row.
    pub fn of_cells(database: &Database) -> Self {
        let name = database.table("cells");
        let guess = guess(
            &name,
            "value IS NULL OR expires_at <= $6",
            "new_expiry >= 0",
            "",
        );
        Self {
            name,
            guess,
            journal: None,
        }
    }

    /// A cell stays until an operation deletes it.
    pub fn of_books(database: &Database) -> Self {
        let name = database.table("books");
        let journal = Journal(database.table("journal"));
        let more = format!(
            include_str!("sql/guess_books.sql"),
            books = name,
            post = journal.post_sql("$10")
        );
        let guess = guess(&name, "value IS NULL", "new_value IS NOT NULL", &more);
        Self {
            name,
            guess,
            journal: Some(journal),
        }
    }

    /// A cell that has expired by this time is as good as none.
    pub fn horizon(&self, now: Timestamp) -> Timestamp {
        match self.journal {
            Some(_) => Timestamp::default(),
            None => now,
        }
    }
}

fn guess(cells: &str, is_absent: &str, is_updated: &str, more: &str) -> Prepared {
    Prepared::new(|name| {
        format!(
            include_str!("sql/guess.sql"),
            name = name,
            cells = cells,
            server_time = SERVER_TIME,
            is_absent = is_absent,
            is_updated = is_updated,
            more = more,
        )
    })
}
