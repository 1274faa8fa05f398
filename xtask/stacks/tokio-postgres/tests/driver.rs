use beside_tokio_postgres::transfer;

#[path = "../../ledger.rs"]
mod ledger;

async fn connect(url: &str) -> &'static mut tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    Box::leak(Box::new(client))
}
