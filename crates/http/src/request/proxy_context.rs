//! The information that a gate inside a proxy passes to the proxy's handler.

use std::any::Any;
use std::net::IpAddr;
use std::sync::Arc;

use crate::head::ProxySettings;
use crate::request::budget::{BudgetAccount, Buffer};

/// What the gate has determined about a request, for a proxy. Under a policy with
/// [`ProxyOptions`](crate::proxy::ProxyOptions), the handler finds this in the request's
/// extensions.
///
/// ```
/// use catraca_http::proxy::ProxyContext;
///
/// fn upstream_of(request: &http::Request<()>) -> Option<usize> {
///     request.extensions().get::<ProxyContext>()?.upstream
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ProxyContext {
    /// The index of the first of the [upstreams](crate::proxy::ProxyOptions::upstreams) that covers
    /// the request, if one does.
    pub upstream: Option<usize>,
    /// The request is a browser's CORS preflight. It has no caller, and was checked only against
    /// limits by IP.
    pub is_preflight: bool,
    /// The request is on one of the proxy's [own routes](crate::proxy::ProxyOptions::own_routes).
    pub is_own_route: bool,
    /// The address of the client behind any trusted proxies. An IPv6 address is truncated to the
    /// policy's prefix.
    pub client: Option<IpAddr>,
    pub(crate) settings: Option<ProxySettings>,
    pub(crate) memory: BudgetAccount,
}

impl ProxyContext {
    /// The [settings](crate::proxy::ProxyOptions::settings) of the policy that the request began under.
    pub fn settings<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.settings.clone()?.downcast().ok()
    }

    /// An empty buffer for a response of `length` bytes, or `None` if the caller's share of the
    /// memory budget has no room for that.
    pub fn response_buffer(&self, length: usize) -> Option<Buffer> {
        self.memory.clone().keep(Vec::with_capacity(length))
    }
}
