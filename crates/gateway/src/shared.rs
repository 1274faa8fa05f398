//! The state that all calls through one gateway share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use catraca::__private::LogThrottle;
use catraca_tower::Catraca;

use crate::access_log::writer::AccessLog;
use crate::client_shares::ClientShares;
use crate::identity::Identifier;
use crate::settings::Settings;
use crate::tasks::Tasks;
use crate::upstream::Upstream;
#[cfg(feature = "webhooks")]
use crate::webhooks::WebhookSender;

pub(crate) struct Shared {
    pub gate: Catraca,
    pub settings: Arc<ArcSwap<Settings>>,
    pub identifier: Identifier,
    /// The upstream for requests that none of the policy's upstreams covers.
    pub default_upstream: Option<Arc<Upstream>>,
    /// Limits the running calls. Streams, and calls that outlive their callers, could otherwise open any number of
    /// upstream connections.
    pub running_calls: ClientShares,
    pub max_connections: usize,
    pub threads: usize,
    pub is_ready: AtomicBool,
    pub tasks: Tasks,
    pub drain_timeout: Duration,
    pub log_throttle: LogThrottle,
    pub access_log: Option<AccessLog>,
    #[cfg(feature = "webhooks")]
    pub webhooks: Option<Arc<WebhookSender>>,
}
