use std::fmt;
use std::sync::Arc;

use catraca::{Clock, StoreError, StoreErrorKind};
use catraca_core::Namespace;
use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use crate::discovery::Discovery;
use crate::error::most_telling;
use crate::router::Router;
use crate::routes::Routes;
use crate::script::Settings;
use crate::store::Inner;
use crate::tls::Certificates;
use crate::url::Deployment;
use crate::{RedisStore, url};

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
    certificates: Certificates,
    start_when_down: bool,
}

impl RedisStore {
    /// Connects with the default settings.
    ///
    /// | To | URL |
    /// |---|---|
    /// | One server | `redis://[USER:PASSWORD@]HOST[:PORT][/DB]` |
    /// | A cluster | `redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT…` |
    /// | The primary of a Sentinel service | `redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT…/SERVICE[/DB]` |
    ///
    /// With `rediss` in place of `redis` it uses TLS. A sentinel that asks for a password gets the
    /// same login as the primary, unless the URL ends in `?sentinel_password=PASSWORD`, with
    /// `&sentinel_username=USER` if there is one.
    ///
    /// # Errors
    ///
    /// See [`RedisStoreBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// Returns a builder, to connect with other settings.
    pub fn builder(url: &str) -> RedisStoreBuilder {
        RedisStoreBuilder::new(url)
    }
}

impl RedisStoreBuilder {
    fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            namespace: Namespace::default(),
            settings: Settings::default(),
            certificates: Certificates::default(),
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

    /// Uses TLS, and trusts the certificates in `pem` in place of the system's.
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.roots = Some(pem.into());
        self
    }

    /// Uses TLS, and presents this client certificate, which Redis requires unless it has
    /// `tls-auth-clients no`. Both arguments are PEM, and `chain` begins with the client's own
    /// certificate.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client = Some((chain.into(), key.into()));
        self
    }

    /// Accepts idempotency keys even if the server's `maxmemory-policy` may evict them. A retry of an
    /// evicted key is charged again.
    pub fn allow_eviction(mut self, allow_eviction: bool) -> Self {
        self.settings.allow_eviction = allow_eviction;
        self
    }

    /// Lets [`connect`](Self::connect) succeed while the server cannot be reached. Calls fail until
    /// it can.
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
    /// For TLS it uses the process's default provider for rustls, or `ring` if there is none. It
    /// installs no default.
    ///
    /// # Errors
    ///
    /// The URL, credentials or permissions are wrong, the server is too old, or it cannot be reached.
    /// No error contains the password.
    pub async fn connect(self) -> Result<RedisStore, StoreError> {
        let (deployment, dialer) = url::parse(&self.url, &self.certificates)?;
        let settings = Settings {
            is_cluster: matches!(deployment, Deployment::Cluster(_)),
            ..self.settings
        };
        let routes = Arc::new(Routes::new(dialer.clone(), settings.clone()));
        let mut discovery = Discovery::new(deployment, dialer, routes.clone());

        let checked = match discovery.look_up().await {
            Ok(()) => check_primaries(&routes).await,
            Err(error) => Err(error),
        };
        match checked {
            Err(error) if self.start_when_down && error.kind().is_outage() => {}
            checked => checked?,
        }

        Ok(RedisStore(Arc::new(Inner {
            router: Router::new(routes),
            namespace: self.namespace,
            settings,
            _discovery: AbortOnDropHandle::new(tokio::spawn(discovery.run())),
        })))
    }
}

/// Fails if any primary is set up wrongly, or if none works.
async fn check_primaries(routes: &Routes) -> Result<(), StoreError> {
    let nodes = routes.nodes();
    let checks = nodes.iter().map(async |node| {
        node.driver().check_rights().await?;
        node.warm_up().await;
        Ok(())
    });
    let errors: Vec<StoreError> = join_all(checks)
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect();

    let is_misconfigured = errors
        .iter()
        .any(|error| error.kind() == StoreErrorKind::Misconfigured);
    if is_misconfigured || errors.len() == nodes.len() {
        return Err(most_telling(errors));
    }
    Ok(())
}

impl fmt::Debug for RedisStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStoreBuilder")
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}
