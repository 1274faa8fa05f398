use catraca_store_postgres::{Claim, PostgresStore};
use tokio_postgres::Client;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub async fn transfer(
    db: &mut Client,
    store: &PostgresStore,
    claim: Claim,
) -> Result<i64, Failure> {
    let transaction = db.transaction().await?;
    let insert = "INSERT INTO transfers (amount) VALUES (5) RETURNING id";
    let id: i64 = transaction.query_one(insert, &[]).await?.get(0);

    let completion = claim.completion(id)?;
    Ok(store
        .commit_tokio_postgres_0_7(transaction, completion)
        .await?)
}
