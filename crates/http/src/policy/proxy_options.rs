use crate::head::ProxySettings;
use crate::policy::condition::Condition;

/// What a proxy adds to a [`Policy`](crate::Policy), since it knows what kind of API is behind it.
///
/// Behind a proxy, a client that leaves a metered stream unread for `body_timeout` counts as gone.
///
/// ```
/// use catraca_http::Policy;
/// use catraca_http::proxy::ProxyOptions;
///
/// let mut options = ProxyOptions::default();
/// options.prompt_units.push("input".into());
/// let policy = Policy::new().behind_proxy(options);
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProxyOptions {
    /// The units that count the tokens of a prompt. Unless a price has an `estimate_from` for such a
    /// unit, it holds at least a quarter of the bytes of the request's body.
    pub prompt_units: Vec<String>,
    /// The units that count generated tokens. One that counts the prompt too holds that quarter
    /// even beside an `estimate_from`.
    pub output_units: Vec<String>,
    /// The units that the proxy [reports](crate::Meter::report) from the response. When its caller
    /// hangs up, a call that counts one of them is still read to its end, like one with a key or a
    /// price.
    pub reported_units: Vec<String>,
    /// The proxy's own settings, which come into force together with this policy. A request finds
    /// those that it began under in [`RequestHead`](crate::RequestHead::proxy_settings) and in
    /// [`ProxyContext`](crate::proxy::ProxyContext::settings).
    pub settings: Option<ProxySettings>,
    /// The default of `max_buffered_body`, in place of 2 MiB.
    pub max_buffered_body: Option<usize>,
    /// Whether each refusal is rendered [with an `error` member](crate::Refusal::with_error_member).
    pub error_member: bool,
    /// A request goes to the first of these that covers it.
    pub upstreams: Vec<UpstreamRule>,
    /// The routes that the proxy answers itself, in their exact spelling. A request on one is identified and
    /// meets the limits on requests, and no other rule.
    pub own_routes: Vec<String>,
    /// Whether a request that no upstream covers gets 404 `no_upstream`.
    pub needs_upstream: bool,
    /// Whether anyone can make up a key. The gate's bounds are then shared out by address.
    pub has_unverified_callers: bool,
}

/// Which requests go to one of a proxy's upstreams. Its fields mean what they do in a price.
///
/// ```
/// use catraca_http::proxy::UpstreamRule;
///
/// let files = UpstreamRule { name: "files".into(), routes: Some(vec!["/files/{*rest}".into()]), ..Default::default() };
/// ```
#[derive(Clone, Debug, Default)]
pub struct UpstreamRule {
    /// An error names the rule as `serve.upstreams.NAME`.
    pub name: String,
    /// `None` stands for every route.
    pub routes: Option<Vec<String>>,
    /// The routes that it leaves out.
    pub except: Vec<String>,
    /// The condition that a request must meet. A CORS preflight need not.
    pub when: Option<Condition>,
}
