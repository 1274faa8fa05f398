//! Where a server is, and how to connect to it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Uri};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::stream::ServerStream;

pub(super) const CONNECT_WITHIN: Duration = Duration::from_secs(5);

pub(crate) struct Origin {
    pub scheme: Scheme,
    /// The value for the `Host` header.
    pub host: HeaderValue,
    address: Address,
    tls: Option<(ClientConfig, ServerName<'static>)>,
}

enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Origin {
    /// Parses `url` into an origin, and its path and query. Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<(Self, PathAndQuery), String> {
        let unreadable =
            || "it is not a URL such as http://127.0.0.1:5000, or unix:PATH".to_owned();
        if let Some(path) = url.trim().strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            let origin = Self {
                scheme: Scheme::HTTP,
                host: HeaderValue::from_static("localhost"),
                address: Address::Unix(
                    Some(path)
                        .filter(|it| !it.is_empty())
                        .ok_or_else(unreadable)?
                        .into(),
                ),
                tls: None,
            };
            return Ok((origin, PathAndQuery::from_static("/")));
        }

        let parts = url
            .trim()
            .parse::<Uri>()
            .map_err(|_| unreadable())?
            .into_parts();
        let (Some(scheme), Some(authority)) = (parts.scheme, parts.authority) else {
            return Err(unreadable());
        };
        let is_tls = match scheme.as_str() {
            "http" => false,
            "https" => true,
            _ => return Err(unreadable()),
        };

        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let origin = Self {
            host: authority.as_str().parse().map_err(|_| unreadable())?,
            tls: is_tls.then(|| tls_for(&host)).transpose()?,
            address: Address::Tcp(host, port(&authority, if is_tls { 443 } else { 80 })?),
            scheme,
        };
        Ok((
            origin,
            parts
                .path_and_query
                .unwrap_or(PathAndQuery::from_static("/")),
        ))
    }

    /// Opens a connection. With TLS, `protocol` is requested through ALPN.
    pub async fn connect(
        &self,
        protocol: &[u8],
    ) -> io::Result<Either<ServerStream, TlsStream<ServerStream>>> {
        let connecting = async {
            let stream = self.address.connect().await?;
            let Some((config, name)) = &self.tls else {
                return Ok(Either::Left(stream));
            };

            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            let connector = TlsConnector::from(Arc::new(config));
            connector
                .connect(name.clone(), stream)
                .await
                .map(Either::Right)
        };
        tokio::time::timeout(CONNECT_WITHIN, connecting).await?
    }
}

impl Address {
    async fn connect(&self) -> io::Result<ServerStream> {
        match self {
            Self::Tcp(host, port) => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                Ok(ServerStream(Either::Left(stream)))
            }
            #[cfg(unix)]
            Self::Unix(path) => Ok(ServerStream(Either::Right(
                tokio::net::UnixStream::connect(path).await?,
            ))),
            #[cfg(not(unix))]
            Self::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

fn port(authority: &Authority, usual: u16) -> Result<u16, String> {
    if authority.as_str().contains('@') {
        return Err("it can have no user or password: send those in a header".into());
    }
    match authority.port_u16() {
        Some(port) => Ok(port),
        None if authority.as_str() == authority.host() => Ok(usual),
        None => Err("its port is not a number up to 65535".into()),
    }
}

/// A TLS configuration that trusts the system's root certificates, or those in `SSL_CERT_FILE`.
fn tls_for(host: &str) -> Result<(ClientConfig, ServerName<'static>), String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(
            "this system has no certificates to trust: install them, or set SSL_CERT_FILE".into(),
        );
    }

    #[allow(deprecated, reason = "ring builds everywhere")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|it| it.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(|it| it.to_string())?;
    Ok((config, name))
}
