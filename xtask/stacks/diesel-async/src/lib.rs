use catraca_store_postgres::{Claim, PostgresStore};
use diesel::ExpressionMethods;
use diesel::sql_types::Binary;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};

type Failure = Box<dyn std::error::Error + Send + Sync>;

diesel::table! {
    transfers (id) { id -> BigInt, amount -> BigInt }
}

pub async fn transfer(
    db: &mut AsyncPgConnection,
    store: &PostgresStore,
    claim: Claim,
) -> Result<i64, Failure> {
    // The fence is made inside the transaction, and finished after it.
    let mut made = None;
    let work = async |db: &mut AsyncPgConnection| -> Result<(), Failure> {
        let insert = diesel::insert_into(transfers::table).values(transfers::amount.eq(5));
        let id: i64 = insert.returning(transfers::id).get_result(db).await?;

        let fence = made.insert(store.fence(claim.completion(id)?));
        db.batch_execute(fence.settings()).await?;
        let statement = diesel::sql_query(fence.statement()).bind::<Binary, _>(fence.parameter());
        statement.execute(db).await?;
        Ok(())
    };
    let committed = db.transaction(work).await;

    match made {
        Some(fence) => Ok(fence.finish(committed).await?),
        None => Err(committed.expect_err("the work ended before its fence")),
    }
}
