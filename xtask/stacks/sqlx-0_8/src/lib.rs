use catraca_store_postgres::{Claim, PostgresStore};
use sqlx::PgPool;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub async fn transfer(db: &PgPool, store: &PostgresStore, claim: Claim) -> Result<i64, Failure> {
    let mut transaction = db.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO transfers (amount) VALUES (5) RETURNING id");
    let id: i64 = insert.fetch_one(&mut *transaction).await?;

    let completion = claim.completion(id)?;
    Ok(store.commit_sqlx_0_8(transaction, completion).await?)
}
