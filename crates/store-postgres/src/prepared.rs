//! A statement that is prepared, since planning it would take longer than running it.
//!
//! The statement is prepared in SQL, under a name that is derived from its text. So it needs no support
//! from a pooler: a backend that does not know it returns an error, and it is then prepared there once.

use catraca_core::__private::digest;
use sqlx::postgres::PgRow;

use crate::backends::Connection;
use crate::error::has_code;

const UNKNOWN_STATEMENT: &str = "26000";

pub(crate) struct Prepared {
    pub name: String,
    /// The SQL that prepares the statement, unless the backend already has it.
    pub teach: String,
}

impl Prepared {
    /// `text` returns the statement's SQL for a given statement name.
    pub fn new(text: impl Fn(&str) -> String) -> Self {
        let digest = digest("statement", [text("").as_bytes()]);
        let name = format!("catraca_{}", const_hex::encode(&digest[..16]));
        let teach = format!(
            include_str!("sql/prepare.sql"),
            name = name,
            statement = text(&name)
        );
        Self { name, teach }
    }

    /// Runs a transaction that executes the statement.
    pub async fn run(
        &self,
        connection: &mut Connection,
        transaction: &str,
    ) -> sqlx::Result<Vec<PgRow>> {
        match connection.run(transaction).await {
            // The failed transaction is still open, so a pooler sends this to the same backend.
            Err(error) if has_code(&error, &[UNKNOWN_STATEMENT]) => {
                let retry = format!("ROLLBACK; BEGIN; {} COMMIT; {transaction}", self.teach);
                connection.run(&retry).await
            }
            result => result,
        }
    }
}
