use beside_sea_orm::transfer;

#[path = "../../ledger.rs"]
mod ledger;

async fn connect(url: &str) -> &'static sea_orm::DatabaseConnection {
    Box::leak(Box::new(sea_orm::Database::connect(url).await.unwrap()))
}
