use catraca_store_postgres::{Claim, PostgresStore};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, Statement, TransactionTrait};

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub async fn transfer(
    db: &DatabaseConnection,
    store: &PostgresStore,
    claim: Claim,
) -> Result<i64, Failure> {
    let transaction = db.begin().await?;
    let insert = "INSERT INTO transfers (amount) VALUES (5) RETURNING id";
    let row = transaction
        .query_one_raw(Statement::from_string(DbBackend::Postgres, insert))
        .await?;
    let id: i64 = row.ok_or("no row")?.try_get("", "id")?;

    let fence = store.fence(claim.completion(id)?);
    let commit = async {
        transaction.execute_unprepared(fence.settings()).await?;
        let values = [fence.parameter().into()];
        let statement =
            Statement::from_sql_and_values(DbBackend::Postgres, fence.statement(), values);
        transaction.execute_raw(statement).await?;
        transaction.commit().await
    };
    let committed = commit.await;
    Ok(fence.finish(committed).await?)
}
