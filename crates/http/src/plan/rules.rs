//! A policy, validated once and ready for requests.

use std::sync::Arc;
use std::time::Duration;

use catraca::__private::MAX_LIMITS;

use crate::gate::handle::Hooks;
use crate::plan::client_ip::{ClientIp, ForwardingHeader};
use crate::plan::context::{Context, each, header_name, network};
use crate::plan::index::RouteIndex;
use crate::plan::key::KeyRule;
use crate::plan::limit::RateRule;
use crate::plan::networks::Networks;
use crate::plan::route::Route;
use crate::plan::size::CapRule;
use crate::policy::document::{Dialect, Policy};
use crate::policy::error::{Fault, PolicyError, Within};
use crate::policy::limit_rule::Stage;

#[derive(Debug)]
pub(crate) struct Rules {
    pub exempt_routes: Vec<Route>,
    pub exempt_networks: Networks,
    pub client_ip: ClientIp,
    pub dialect: Dialect,
    pub max_buffered_body: usize,
    pub body_timeout: Duration,
    pub limits: Vec<RateRule>,
    pub caps: Vec<CapRule>,
    pub keys: Vec<Arc<KeyRule>>,
    pub index: RouteIndex,
}

impl Rules {
    pub fn new(policy: &Policy, hooks: Option<&Hooks>) -> Result<Self, PolicyError> {
        let mut rules = Self::validate(policy, hooks).map_err(|fault| policy.locate(fault))?;
        rules.index = RouteIndex::of(&rules);
        Ok(rules)
    }

    fn validate(Policy { spec, .. }: &Policy, hooks: Option<&Hooks>) -> Result<Self, Fault> {
        if spec.limit.0.is_empty() && spec.size.0.is_empty() && spec.idempotency.0.is_empty() {
            return Err(
                "the policy has no rules: add a [limit.NAME], [size.NAME] or [idempotency.NAME]"
                    .into(),
            );
        }
        let context = Context {
            attributes: &spec.attributes,
            shadow: spec.shadow,
            hooks,
        };
        let limits = named(&spec.limit.0, |name, spec| {
            RateRule::new(name, spec, &context)
        })
        .within("limit")?;
        for stage in [Stage::Ip, Stage::Caller, Stage::NewWork] {
            if let Some(rule) = limits
                .iter()
                .filter(|rule| rule.stage == stage && rule.routes.is_any())
                .nth(MAX_LIMITS)
            {
                return Err(format!(
                    "at most {MAX_LIMITS} limits of one stage can apply to a request"
                ))
                .within(&rule.name)
                .within("limit");
            }
        }

        let (mut exempt_routes, mut exempt_networks) = (Vec::new(), Vec::new());
        each(&spec.exempt, |text| {
            if text.contains(':') && !text.contains(' ') && !text.starts_with('/')
                || text.starts_with(|c: char| c.is_ascii_digit())
            {
                exempt_networks.push(network(text)?);
            } else {
                exempt_routes.push(Route::new(text)?);
            }
            Ok(())
        })
        .within("exempt")?;

        let ipv6_prefix = spec.ipv6_prefix.unwrap_or(56);
        if !(1..=128).contains(&ipv6_prefix) {
            return Err("it must be from 1 to 128").within("ipv6_prefix");
        }
        let header = spec
            .forwarding_header
            .as_deref()
            .map(header_name)
            .transpose()
            .within("forwarding_header")?;
        let header = match header {
            Some(name) if name == "forwarded" => ForwardingHeader::Forwarded,
            Some(name) if name != "x-forwarded-for" => ForwardingHeader::Named(name),
            _ => ForwardingHeader::XForwardedFor,
        };
        let trusted = each(&spec.trusted_proxies, network).within("trusted_proxies")?;

        Ok(Self {
            exempt_routes,
            exempt_networks: Networks::new(exempt_networks),
            client_ip: ClientIp {
                trusted,
                header,
                ipv6_prefix,
            },
            dialect: spec.headers,
            max_buffered_body: spec.max_buffered_body.map_or(2 << 20, |bytes| bytes.0),
            body_timeout: spec
                .body_timeout
                .map_or(Duration::from_secs(30), |length| length.0),
            limits,
            caps: named(&spec.size.0, |name, spec| {
                CapRule::new(name, spec, &context)
            })
            .within("size")?,
            keys: named(&spec.idempotency.0, |name, spec| {
                KeyRule::new(name, spec, &context).map(Arc::new)
            })
            .within("idempotency")?,
            index: RouteIndex::default(),
        })
    }
}

fn named<S, R>(
    specs: &[(String, S)],
    compile: impl Fn(Arc<str>, &S) -> Result<R, Fault>,
) -> Result<Vec<R>, Fault> {
    let mut seen = std::collections::HashSet::new();
    let rules = specs.iter().map(|(name, spec)| {
        // Names go into headers, labels and logs as they are.
        let plain = (1..=64).contains(&name.len())
            && name
                .bytes()
                .all(|c| c.is_ascii_alphanumeric() || b"_-.".contains(&c));
        match (plain, seen.insert(name)) {
            (false, _) => {
                Err("a rule's name is 1 to 64 ASCII letters, digits, `_`, `-` and `.`".into())
            }
            (true, false) => Err("two rules have this name".into()),
            (true, true) => compile(name.as_str().into(), spec),
        }
        .within(name)
    });
    rules.collect()
}
