//! What a visit has learnt about its request.

use std::borrow::Cow;
use std::net::IpAddr;

use bytes::Bytes;
use catraca::__private::Attributes;

use crate::caller::Caller;
use crate::framework::Framework;
use crate::gate::handle::Hooks;
use crate::head::{Head, RequestHead, Snapshot};
use crate::plan::client_ip::IpText;
use crate::plan::route::Routes;
use crate::plan::rules::Rules;
use crate::plan::source::{Facts, Source};
use crate::refusal::{Refusal, RefusalKind};
use crate::request::body;
use crate::request::json;
use crate::stages::state::Visit;

#[derive(Default)]
pub(crate) struct Known {
    ip: Option<(IpAddr, IpText)>,
    /// The client's address is exempt from every limit.
    pub unlimited: bool,
    pub caller: Option<Caller>,
    pub body: Option<Result<Bytes, Refusal>>,
    pub snapshot: Option<Box<Snapshot>>,
}

impl Known {
    pub fn locate<F: Framework>(&mut self, rules: &Rules, head: &dyn Head) -> Result<(), Refusal> {
        self.ip = rules
            .client_ip
            .of(head)
            .map(|ip| (ip, rules.client_ip.subject(ip)));
        if !rules.exempt_networks.is_empty() {
            let (ip, _) = self.ip.as_ref().ok_or_else(|| no_peer(F::NO_PEER))?;
            self.unlimited = rules.exempt_networks.contains(*ip);
        }
        Ok(())
    }

    pub fn with<'a, F: Framework>(
        &'a self,
        hooks: &'a Hooks,
        head: &'a dyn Head,
    ) -> RequestFacts<'a> {
        RequestFacts {
            known: self,
            hooks,
            head,
            no_peer: F::NO_PEER,
        }
    }

    /// Whose share of the budget the body takes, as far as that is known yet.
    fn sender(&self) -> &str {
        let names = ["account", "api_key", "ip"];
        names
            .into_iter()
            .find_map(|name| self.attribute(name))
            .unwrap_or_default()
    }

    pub fn body(&self) -> Result<&Bytes, Refusal> {
        static UNREAD: Bytes = Bytes::new();
        self.body
            .as_ref()
            .map_or(Ok(&UNREAD), |body| body.as_ref().map_err(Refusal::clone))
    }
}

impl Attributes for Known {
    fn attribute(&self, name: &str) -> Option<&str> {
        match (name, name.strip_prefix("header.")) {
            ("method", _) => Some(&self.snapshot.as_ref()?.method),
            ("path", _) => Some(&self.snapshot.as_ref()?.path),
            ("ip", _) => self.ip.as_ref().map(|(_, text)| text.as_str()),
            (_, Some(header)) => RequestHead(self.snapshot.as_deref()?).header(header),
            _ => self.caller.as_ref()?.get(name),
        }
    }
}

impl<F: Framework> Visit<F> {
    /// Reads the body once. A failure is kept, and refuses the request only if an enforced rule needs the body.
    pub(crate) async fn read_body(&mut self, request: &mut F::Request) {
        if self.known.body.is_none() {
            let rules = &self.rules;
            let sizes = |shadow| {
                let caps = self
                    .plan
                    .caps(rules)
                    .filter(move |cap| cap.shadow == shadow);
                caps.filter_map(|cap| cap.max_body)
            };
            let enforced = sizes(false).min();
            let tried = sizes(true);
            let limit = enforced.unwrap_or(tried.fold(rules.max_buffered_body, usize::max));
            self.known.body = Some(
                body::read::<F>(
                    request,
                    limit,
                    rules.body_timeout,
                    &self.gate.budget,
                    self.known.sender(),
                )
                .await,
            );
        }
    }
}

pub(crate) struct RequestFacts<'a> {
    known: &'a Known,
    hooks: &'a Hooks,
    head: &'a dyn Head,
    no_peer: &'static str,
}

impl<'a> RequestFacts<'a> {
    fn located(&self) -> Result<&'a (IpAddr, IpText), Refusal> {
        self.known.ip.as_ref().ok_or_else(|| no_peer(self.no_peer))
    }
}

impl<'a> Facts<'a> for RequestFacts<'a> {
    fn ip(&self) -> Result<Option<IpAddr>, Refusal> {
        Ok(Some(self.located()?.0))
    }

    fn caller(&self) -> Option<&'a Caller> {
        self.known.caller.as_ref()
    }

    #[inline]
    fn value(&self, source: &Source, routes: &Routes) -> Result<Option<Cow<'a, str>>, Refusal> {
        Ok(match source {
            Source::Ip => Some(self.located()?.1.as_str().into()),
            Source::Caller(name) => self
                .caller()
                .and_then(|caller| caller.get(name))
                .map(Into::into),
            Source::Unverified(name) => self
                .hooks
                .unverified(name)
                .map(|hook| hook(&RequestHead(self.head)).into()),
            Source::Path(name) => routes.parameter(self.head, name).map(Into::into),
            Source::Header(name) => match self.head.header_values(name.as_str())[..] {
                [] => None,
                [value] => Some(
                    str::from_utf8(value)
                        .map_err(|_| source.unreadable("is not UTF-8"))?
                        .into(),
                ),
                _ => return Err(source.unreadable("comes more than once")),
            },
            Source::Body(path) => match self.known.body()? {
                body if body.is_empty() => None,
                body => json::text(body, path)
                    .map_err(|why| source.unreadable(why))?
                    .map(Into::into),
            },
        })
    }
}

fn no_peer(fix: &str) -> Refusal {
    Refusal::of(
        RefusalKind::Misconfigured,
        format!("the policy needs the client's address, and the request has none: {fix}"),
    )
}
