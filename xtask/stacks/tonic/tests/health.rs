use catraca_store_memory::MemoryStore;
use catraca_tower::{Catraca, ManualClock, Quota};
use tonic::Code;
use tonic::transport::server::{TcpConnectInfo, TcpIncoming};
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

#[tokio::test]
async fn generated_service_is_limited_by_address() {
    let store = MemoryStore::builder().clock(ManualClock::new()).build();
    let gate = Catraca::builder(store)
        .limit_by_ip(Quota::per_minute(1))
        .build()
        .unwrap();
    let layer = gate
        .layer()
        .peer(|extensions| extensions.get::<TcpConnectInfo>()?.remote_addr());

    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder()
            .layer(layer)
            .add_service(health)
            .serve_with_incoming(incoming),
    );

    let mut client = HealthClient::new(Endpoint::new(url).unwrap().connect_lazy());
    client.check(HealthCheckRequest::default()).await.unwrap();
    let refused = client
        .check(HealthCheckRequest::default())
        .await
        .unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);
    assert_eq!(
        refused.metadata().get("grpc-retry-pushback-ms").unwrap(),
        "60000"
    );
}
