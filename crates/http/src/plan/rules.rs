//! A whole policy, validated and ready for requests.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use catraca::{Limiter, Meter};

use crate::hooks::Hooks;
use crate::plan::client_ip::{ClientIp, ForwardingHeader};
use crate::plan::context::{Context, each, header_name, network};
use crate::plan::crowding;
use crate::plan::index::{Entry, RouteIndex};
use crate::plan::key::KeyRule;
use crate::plan::limit::RateRule;
use crate::plan::names::Names;
use crate::plan::networks::Networks;
use crate::plan::route::Route;
use crate::plan::size::CapRule;
use crate::policy::document::{Dialect, Policy, PolicySpec};
use crate::policy::error::{Fault, PolicyError, Within};
use crate::policy::limit_rule::LimitRule;
use crate::policy::values::Named;

#[derive(Debug)]
pub(crate) struct Rules {
    pub exempt_routes: Vec<Route>,
    pub exempt_networks: Networks,
    pub client_ip: ClientIp,
    pub dialect: Dialect,
    pub max_buffered_body: usize,
    pub body_timeout: Duration,
    pub limits: Vec<RateRule>,
    pub sizes: Vec<CapRule>,
    pub keys: Vec<Arc<KeyRule>>,
    pub index: RouteIndex,
    pub names: Names,
    /// Knows the policy's units, and holds nothing. `None` for a file that has not met its gate.
    meter: Option<Meter>,
}

impl Rules {
    /// For a gate, whose code may add a rule and must supply what the policy relies on.
    pub fn new(policy: &Policy, hooks: &Hooks, limiter: &Limiter) -> Result<Self, PolicyError> {
        let mut policy = policy.clone();
        if let Some(quota) = &hooks.by_ip {
            policy = policy.limit("ip", LimitRule::new(["ip"], quota.clone()));
        }
        let mut rules = Self::compile(&policy.spec, Some(hooks).filter(|it| !it.is_for_operator))
            .map_err(|fault| policy.locate(fault))?;

        let units = policy
            .spec
            .limit
            .0
            .iter()
            .filter_map(|(_, spec)| spec.unit.as_deref());
        let units: BTreeSet<Arc<str>> = units.map(Into::into).collect();
        rules.meter = Some(Meter::blank(limiter, units.into_iter().collect()));
        Ok(rules)
    }

    pub fn blank_meter(&self) -> &Meter {
        self.meter.as_ref().expect("a gate's rules have a meter")
    }

    pub fn limit(&self, name: &str) -> Option<&RateRule> {
        Some(&self.limits[self.names.place_of_limit(name)?])
    }

    /// For a file that has not met its gate yet.
    pub fn validate(policy: &Policy) -> Result<(), PolicyError> {
        match Self::compile(&policy.spec, None) {
            Ok(_) => Ok(()),
            Err(fault) => Err(policy.locate(fault)),
        }
    }

    fn compile(spec: &PolicySpec, hooks: Option<&Hooks>) -> Result<Self, Fault> {
        if spec.limit.0.is_empty() && spec.size.0.is_empty() && spec.idempotency.0.is_empty() {
            return Err(
                "the policy has no rules: add a [limit.NAME], [size.NAME] or [idempotency.NAME]"
                    .into(),
            );
        }
        let context = Context {
            attributes: &spec.attributes,
            shadow: spec.shadow,
            dialect: spec.headers,
            hooks,
        };
        let limits = each_rule(&spec.limit, &context, RateRule::new).within("limit")?;

        let (exempt_routes, exempt_networks) = exemptions(&spec.exempt).within("exempt")?;
        let client_ip = client_ip(spec)?;
        let sizes = each_rule(&spec.size, &context, CapRule::new).within("size")?;
        let keys = each_rule(&spec.idempotency, &context, KeyRule::new).within("idempotency")?;

        let mut index = RouteIndex::default();
        for (place, route) in (0..).zip(&exempt_routes) {
            index.insert(std::slice::from_ref(route), Entry::Exemption(place));
        }
        for (place, rule) in (0..).zip(&limits).filter(|(_, rule)| !rule.is_manual) {
            index.insert(&rule.routes.only, Entry::Limit(place));
        }
        for (place, rule) in (0..).zip(&sizes) {
            index.insert(&rule.routes.only, Entry::Size(place));
        }
        for (place, rule) in (0..).zip(&keys) {
            index.insert(&rule.routes.only, Entry::Key(place));
        }
        crowding::check(&limits, &index).within("limit")?;

        Ok(Self {
            meter: None,
            names: Names::new(&limits, keys.iter().flat_map(|rule| &rule.unless)),
            exempt_routes,
            exempt_networks,
            client_ip,
            dialect: spec.headers,
            max_buffered_body: spec.max_buffered_body.map_or(2 << 20, |bytes| bytes.0),
            body_timeout: spec.body_timeout.map_or(Duration::from_secs(30), |it| it.0),
            limits,
            sizes,
            keys: keys.into_iter().map(Arc::new).collect(),
            index,
        })
    }
}

fn each_rule<Spec, Rule>(
    specs: &Named<Spec>,
    context: &Context<'_>,
    compile: fn(Arc<str>, &Spec, &Context<'_>) -> Result<Rule, Fault>,
) -> Result<Vec<Rule>, Fault> {
    let mut seen = HashSet::new();
    let mut rules = Vec::new();
    for (name, spec) in &specs.0 {
        // Names go into headers, labels and logs as they are.
        let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"_-.".contains(&c);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err("a rule's name is 1 to 64 ASCII letters, digits, `_`, `-` and `.`")
                .within(name);
        }
        if !seen.insert(name) {
            return Err("two rules have this name").within(name);
        }
        rules.push(compile(name.as_str().into(), spec, context).within(name)?);
    }
    Ok(rules)
}

fn exemptions(texts: &[String]) -> Result<(Vec<Route>, Networks), Fault> {
    let mut routes = Vec::new();
    let mut networks = Vec::new();
    each(texts, |text| {
        let looks_like_ipv4 = text.starts_with(|c: char| c.is_ascii_digit());
        let looks_like_ipv6 = text.contains(':') && !text.contains(' ') && !text.starts_with('/');
        if looks_like_ipv4 || looks_like_ipv6 {
            networks.push(network(text)?);
        } else {
            routes.push(Route::new(text)?);
        }
        Ok(())
    })?;
    Ok((routes, Networks::new(networks)))
}

fn client_ip(spec: &PolicySpec) -> Result<ClientIp, Fault> {
    let ipv6_prefix = spec.ipv6_prefix.unwrap_or(56);
    if !(1..=128).contains(&ipv6_prefix) {
        return Err("it must be from 1 to 128").within("ipv6_prefix");
    }

    let name = spec
        .forwarding_header
        .as_deref()
        .unwrap_or("x-forwarded-for");
    let name = header_name(name).within("forwarding_header")?;
    let header = match name.as_str() {
        "x-forwarded-for" => ForwardingHeader::XForwardedFor,
        "forwarded" => ForwardingHeader::Forwarded,
        _ => ForwardingHeader::Named(name),
    };

    let proxy = |text: &str| {
        if text.eq_ignore_ascii_case("unix") {
            Ok(None)
        } else {
            network(text).map(Some)
        }
    };
    let proxies = each(&spec.trusted_proxies, proxy).within("trusted_proxies")?;
    let networks = proxies.iter().flatten().copied().collect();
    let mut client_ip = ClientIp::new(networks, header, ipv6_prefix);
    client_ip.trusts_unix = proxies.contains(&None);
    Ok(client_ip)
}
