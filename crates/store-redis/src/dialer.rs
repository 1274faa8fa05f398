//! Opening a connection to any server of a deployment, with the URL's login and TLS settings.

use catraca::StoreError;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisConnectionInfo,
    RedisResult, TlsCertificates,
};

use crate::error::misconfigured;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An IPv6 address may be in brackets.
    pub fn new(host: &str, port: u16) -> Self {
        Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Dialer(ConnectionInfo);

impl Dialer {
    pub fn new(
        info: ConnectionInfo,
        root_certificate: Option<Vec<u8>>,
    ) -> Result<Self, StoreError> {
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            #[allow(
                deprecated,
                reason = "ring builds everywhere, and an application that wants another installs it first"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        // Without this, a small command waits until the one before it has been acknowledged.
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let Some(pem) = root_certificate else {
            return Ok(Self(info));
        };
        let certificates = TlsCertificates {
            client_tls: None,
            root_cert: Some(pem),
        };
        let client = Client::build_with_tls(info, certificates).map_err(|error| {
            misconfigured(format!(
                "the Redis URL or certificate is not valid: {error}"
            ))
        })?;
        Ok(Self(client.get_connection_info().clone()))
    }

    /// The server that the URL names first.
    pub fn first_address(&self) -> Address {
        match self.0.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Address::new(host, *port)
            }
            _ => Address::default(),
        }
    }

    pub fn login(&self) -> &RedisConnectionInfo {
        self.0.redis_settings()
    }

    pub fn with_login(&self, login: RedisConnectionInfo) -> Self {
        Self(self.0.clone().set_redis_settings(login))
    }

    /// It sets no timeout. Each caller has its own.
    pub async fn connect(&self, address: &Address) -> RedisResult<MultiplexedConnection> {
        let mut target = self.0.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            host.clone_from(&address.host);
            *port = address.port;
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let client = Client::open(self.0.clone().set_addr(target))?;
        client
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }
}
