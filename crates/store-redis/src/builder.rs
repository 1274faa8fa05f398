use std::fmt;
use std::sync::Arc;

use catraca::__private::Batcher;
use catraca::{Clock, StoreError, StoreErrorKind};
use catraca_core::Namespace;
use redis::cluster::ClusterClient;
use redis::{Client, RedisError, TlsCertificates};

use crate::RedisStore;
use crate::cluster::{Cluster, RESPONSE_TIMEOUT};
use crate::error::misconfigured;
use crate::node::{CONNECT_TIMEOUT, Node};
use crate::script::Settings;
use crate::store::{Inner, Topology};

/// The settings of a [`RedisStore`].
///
/// ```no_run
/// # async fn connect() -> Result<(), catraca_store_redis::StoreError> {
/// let store = catraca_store_redis::RedisStore::builder("redis+cluster://10.0.0.1:6379,10.0.0.2:6379")
///     .namespace("billing")
///     .start_when_down(true)
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisStoreBuilder {
    url: String,
    namespace: Namespace,
    settings: Settings,
    root_certificate: Option<Vec<u8>>,
    start_when_down: bool,
}

impl RedisStoreBuilder {
    pub(crate) fn new(url: &str) -> Self {
        let (namespace, settings) = Default::default();
        Self {
            url: url.into(),
            namespace,
            settings,
            root_certificate: None,
            start_when_down: false,
        }
    }

    /// Stores on one server with equal namespaces share limits and keys, and others share nothing.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Namespace::new(namespace),
            ..self
        }
    }

    /// Trusts the certificates in `pem` for TLS, in place of the system's.
    pub fn root_certificate(self, pem: impl Into<Vec<u8>>) -> Self {
        Self {
            root_certificate: Some(pem.into()),
            ..self
        }
    }

    /// Takes idempotency keys even if the server's `maxmemory-policy` may evict them. A retry of an evicted key is
    /// charged again.
    pub fn allow_eviction(mut self, allow_eviction: bool) -> Self {
        self.settings.allow_eviction = allow_eviction;
        self
    }

    /// Lets [`connect`](Self::connect) succeed while the server cannot be reached. Calls fail until it can.
    pub fn start_when_down(self, start_when_down: bool) -> Self {
        Self {
            start_when_down,
            ..self
        }
    }

    /// Takes the time from `clock`, not the server.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Some(Arc::new(clock));
        self
    }

    /// Connects. The store reconnects by itself, for as long as the current Tokio runtime works.
    ///
    /// For TLS it makes `ring` the process's default provider for rustls, unless there is one already.
    ///
    /// # Errors
    ///
    /// The URL, credentials or rights are wrong, or the server cannot be reached. No error holds the password.
    pub async fn connect(self) -> Result<RedisStore, StoreError> {
        let schemes =
            "a Redis URL begins with redis://, rediss://, redis+cluster:// or rediss+cluster://";
        let (scheme, rest) = self
            .url
            .split_once("://")
            .ok_or_else(|| misconfigured(schemes))?;
        if scheme.starts_with("rediss") {
            #[allow(
                deprecated,
                reason = "ring builds everywhere, and an application that wants another installs it first"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let certificates = self.root_certificate.map(|pem| TlsCertificates {
            client_tls: None,
            root_cert: Some(pem),
        });
        let invalid = |error: RedisError| {
            misconfigured(format!(
                "the Redis URL or certificate is not valid: {error}"
            ))
        };

        let (topology, checked) = match scheme.strip_suffix("+cluster") {
            None if scheme == "redis" || scheme == "rediss" => {
                let client = match certificates {
                    Some(certificates) => Client::build_with_tls(self.url, certificates),
                    None => Client::open(self.url),
                };
                // Two connections, so that one batch is prepared and answered while the other is in the server.
                let client = client.map_err(invalid)?;
                let mut nodes = [(); 2].map(|()| Node::new(client.clone(), self.settings.clone()));
                let checked = nodes[0].check().await;
                (Topology::Node(Batcher::start(nodes, None)), checked)
            }
            Some(scheme @ ("redis" | "rediss")) => {
                let (login, hosts) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
                let builder = ClusterClient::builder(
                    hosts
                        .split(',')
                        .map(|host| format!("{scheme}://{login}{}", host.trim())),
                );
                let builder = builder
                    .connection_timeout(CONNECT_TIMEOUT)
                    .response_timeout(RESPONSE_TIMEOUT);
                let builder = builder.retries(6).min_retry_wait(5).max_retry_wait(100);
                let client = certificates
                    .into_iter()
                    .fold(builder, |builder, it| builder.certs(it))
                    .build()
                    .map_err(invalid)?;
                let cluster = Box::new(Cluster::new(client, self.settings.clone()));
                let checked = cluster.connection().await.map(drop);
                (Topology::Cluster(cluster), checked)
            }
            _ => return Err(misconfigured(schemes)),
        };
        match checked {
            Err(error)
                if !self.start_when_down
                    || !matches!(
                        error.kind(),
                        StoreErrorKind::Unavailable | StoreErrorKind::Timeout
                    ) =>
            {
                Err(error)
            }
            _ => Ok(RedisStore(Arc::new(Inner {
                topology,
                namespace: self.namespace,
                clock: self.settings.clock,
            }))),
        }
    }
}

impl fmt::Debug for RedisStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStoreBuilder")
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}
