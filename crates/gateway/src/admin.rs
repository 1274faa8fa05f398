//! The admin port: health, readiness, metrics, the JSON admin API, its OpenAPI description, and the console.

mod api;
mod console;
mod openapi;
mod responses;
mod token;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use catraca_tower::{Body, Refusal};
use futures_util::TryFutureExt;
use http::Request;
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tower::ServiceExt;

use self::responses::{problem, text};
use self::token::Token;
use crate::gateway::Gateway;
use crate::server::Server;
use crate::tasks::Tasks;

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONNECTIONS: usize = 64;

type RenderMetrics = Arc<dyn Fn() -> String + Send + Sync>;

/// A gateway's port for operators. Keep it off the internet, since it does not terminate TLS.
///
/// ```no_run
/// use catraca_gateway::{AdminPort, Gateway};
///
/// async fn serve_admin(gateway: &Gateway, token: &str) -> std::io::Result<()> {
///     let listener = tokio::net::TcpListener::bind("127.0.0.1:9090").await?;
///     AdminPort::new(gateway).token(token).serve(listener, std::future::pending()).await;
///     Ok(())
/// }
/// ```
#[must_use]
pub struct AdminPort {
    gateway: Gateway,
    token: Token,
    metrics: Option<RenderMetrics>,
}

impl AdminPort {
    /// Creates an admin port for `gateway`. The admin API and the console refuse every request until a
    /// [token](Self::token) is set.
    pub fn new(gateway: &Gateway) -> Self {
        Self {
            gateway: gateway.clone(),
            token: Token::new(""),
            metrics: None,
        }
    }

    /// Sets the admin API's bearer token, which is also the console's password. An empty token grants no access.
    pub fn token(self, token: &str) -> Self {
        Self {
            token: Token::new(token),
            ..self
        }
    }

    /// Answers `GET /metrics` with what `render` returns, in Prometheus's text format.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self {
            metrics: Some(Arc::new(render)),
            ..self
        }
    }

    /// Accepts connections until `stop` completes.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let router = self.router();
        let handler = move |request: Request<Incoming>| {
            let answering = router
                .clone()
                .oneshot(request)
                .map_ok(|response| response.map(Body::new));
            answering.unwrap_or_else(|never| match never {})
        };
        let tasks = Tasks::default();
        let server = Server {
            tasks: &tasks,
            runtimes: &[],
            max_connections: MAX_CONNECTIONS,
        };
        server
            .accept(listener, stop, move |_| (handler.clone(), WRITE_TIMEOUT))
            .await;
    }

    fn router(self) -> Router {
        let Self {
            gateway,
            token,
            metrics,
        } = self;
        let mut router = api::router(&gateway, token).merge(console::router(&gateway, token));
        if let Some(render) = metrics {
            router = router.route(
                "/metrics",
                get(async move || text("text/plain; version=0.0.4", render())),
            );
        }
        let readiness = async move || {
            if gateway.is_ready() {
                return text("text/plain", "ready\n".into());
            }
            problem(Refusal::new(
                503,
                "not_ready",
                "a store has not answered yet, or the gateway is shutting down",
            ))
        };
        let wrong_method = async || {
            problem(Refusal::new(
                405,
                "method_not_allowed",
                "a command takes POST, and any other route GET",
            ))
        };
        router
            .route("/healthz", get(async || text("text/plain", "ok\n".into())))
            .route("/readyz", get(readiness))
            .method_not_allowed_fallback(wrong_method)
    }
}

impl fmt::Debug for AdminPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminPort").finish_non_exhaustive()
    }
}
