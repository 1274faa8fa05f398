//! Opening a connection to any server of a deployment, with the URL's login and TLS settings.

use std::io::ErrorKind;
use std::sync::Arc;

use catraca::StoreError;
use catraca_node::kind_of_io;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::connection::Connection;
use crate::error::{classify, misconfigured};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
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

/// What a new connection says first.
#[derive(Clone, Default)]
pub(crate) struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

#[derive(Clone)]
pub(crate) struct Dialer {
    pub login: Login,
    pub tls: Option<TlsConnector>,
}

impl Dialer {
    /// It sets no timeout. Each caller has its own.
    pub async fn connect(&self, address: &Address) -> Result<Connection, StoreError> {
        let mut connection = self.open(address).await?;

        if let Some(password) = &self.login.password {
            let mut command = redis::cmd("AUTH");
            command.arg(&self.login.username).arg(password);
            connection.ask::<()>(&command).await.map_err(|error| {
                // A server that does not know a command repeats its arguments.
                if error.to_string().contains("unknown command") {
                    return misconfigured(
                        "Redis does not know the command AUTH, but the URL has a password",
                    );
                }
                classify(error)
            })?;
        }

        if self.login.database != 0 {
            let mut command = redis::cmd("SELECT");
            command.arg(self.login.database);
            connection.ask::<()>(&command).await.map_err(classify)?;
        }
        Ok(connection)
    }

    async fn open(&self, address: &Address) -> Result<Connection, StoreError> {
        let unreachable = |error: std::io::Error| {
            StoreError::new(kind_of_io(&error), format!("Redis: {error}")).with_source(error)
        };
        let stream = TcpStream::connect((&*address.host, address.port))
            .await
            .map_err(unreachable)?;
        // Otherwise the end of a batch may wait until its beginning has been acknowledged.
        stream.set_nodelay(true).map_err(unreachable)?;

        let Some(tls) = &self.tls else {
            return Ok(Connection::new(stream));
        };

        let name = ServerName::try_from(address.host.clone()).map_err(|error| {
            misconfigured(format!(
                "the host of Redis cannot have a certificate: {error}"
            ))
        })?;
        match tls.connect(name, stream).await {
            Ok(stream) => Ok(Connection::new(stream)),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(misconfigured(format!("TLS with Redis failed: {error}")).with_source(error))
            }
            Err(error) => Err(unreachable(error)),
        }
    }
}

/// Trusts the certificates in `pem`, or else the system's.
pub(crate) fn tls_connector(pem: Option<&[u8]>) -> Result<TlsConnector, StoreError> {
    let certificates = match pem {
        Some(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    };

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(misconfigured(
            "there is no valid certificate to trust: give `root_certificate` one in PEM",
        ));
    }

    #[allow(
        deprecated,
        reason = "ring builds everywhere, and an application that wants another installs it first"
    )]
    let builder = {
        let _ = rustls::crypto::ring::default_provider().install_default();
        ClientConfig::builder()
    };
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    Ok(TlsConnector::from(Arc::new(config)))
}
