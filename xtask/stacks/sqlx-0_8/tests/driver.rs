use beside_sqlx_0_8::transfer;

#[path = "../../ledger.rs"]
mod ledger;

async fn connect(url: &str) -> &'static sqlx::PgPool {
    Box::leak(Box::new(sqlx::PgPool::connect(url).await.unwrap()))
}
