use beside_diesel_async::transfer;
use diesel_async::{AsyncConnection, AsyncPgConnection};

#[path = "../../ledger.rs"]
mod ledger;

async fn connect(url: &str) -> &'static mut AsyncPgConnection {
    Box::leak(Box::new(AsyncPgConnection::establish(url).await.unwrap()))
}
