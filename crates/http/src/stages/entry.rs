//! The first steps: finding the plan and the client, and identifying the caller.

use catraca::EventKind;

use crate::caller::Caller;
use crate::framework::{Framework, Half};
use crate::grpc;
use crate::head::RequestHead;
use crate::hooks::Identify;
use crate::refusal::Refusal;
use crate::request::facts::no_peer;
use crate::stages::state::RequestState;

impl<F: Framework> RequestState<F> {
    #[inline]
    pub fn enter(&mut self, half: Half, request: &mut F::Request) -> Result<(), Refusal> {
        if self.gate.keeps_heads {
            self.facts.snapshot = Some(F::snapshot(request));
        }

        self.is_grpc = grpc::is_call(request);

        self.join(half, request)?;
        if self.plan.is_exempt {
            return Ok(());
        }
        self.locate(request)
    }

    #[inline]
    fn locate(&mut self, request: &F::Request) -> Result<(), Refusal> {
        let client_ip = &self.rules.client_ip;
        let address = client_ip.of(request);
        self.facts.client = address.map(|address| client_ip.client(address));

        if !self.rules.exempt_networks.is_empty() {
            let address = address.ok_or_else(|| no_peer(F::NO_PEER))?;
            let addresses = [address, client_ip.client(address).address];
            if addresses
                .iter()
                .any(|it| self.rules.exempt_networks.contains(*it))
            {
                self.plan.drop_limits();
            }
        }
        Ok(())
    }

    pub async fn identify(&mut self, request: &mut F::Request) -> Result<(), Refusal> {
        let earlier = F::get::<Caller>(request);
        let is_from_middleware = earlier.as_ref().is_some_and(|it| !it.is_from_gate);
        let identify = self
            .gate
            .hooks
            .identify
            .as_ref()
            .filter(|_| !is_from_middleware);
        let mut caller = match (identify, earlier) {
            (Some(Identify::Now(identify)), _) => identify(&RequestHead(request))?,
            (Some(Identify::Later(identify)), _) => {
                let lookup = identify(&RequestHead(request));
                lookup.await?
            }
            (None, Some(caller)) => caller,
            (None, None) => return Ok(()),
        };
        caller.is_from_gate |= identify.is_some();

        F::insert(request, caller.clone());
        self.rules
            .names
            .check(&caller, &self.gate.observers, &self.facts);
        self.facts.caller = Some(caller);
        self.report(EventKind::Identified, None);
        Ok(())
    }
}
