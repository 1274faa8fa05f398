//! The first steps: joining a gate's two halves, finding the plan and the client, and identifying the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use catraca::EventKind;

use crate::caller::Caller;
use crate::framework::{Framework, Half};
use crate::head::RequestHead;
use crate::hooks::Identify;
use crate::plan::covering::Plan;
use crate::plan::rules::Rules;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::facts::no_peer;
use crate::request::limits::Limits;
use crate::stages::state::RequestState;

/// What the outer half leaves in the request for the inner one.
#[derive(Clone)]
struct Passage {
    rules: Arc<Rules>,
    is_exempt: bool,
    taken_over: Arc<AtomicBool>,
}

impl<F: Framework> RequestState<F> {
    #[inline]
    pub fn enter(&mut self, half: Half, request: &mut F::Request) -> Result<(), Refusal> {
        if self.gate.keeps_heads {
            self.facts.snapshot = Some(F::snapshot(request));
        }

        let earlier = F::get::<Limits>(request).filter(|it| it.gate == self.limits.gate);
        match (half, earlier) {
            (Half::Both, None) => self.plan = Plan::of(&self.rules, request),
            (Half::Outer, None) => self.begin_outside(request),
            (Half::Inner, Some(earlier)) => self.take_over(earlier, request)?,
            (Half::Inner, None) => {
                let fix =
                    "`inner_layer()` ran before `outer_layer()`: put the outer one outside it";
                return Err(Refusal::of(RefusalKind::Misconfigured, fix));
            }
            (_, Some(_)) => return Err(passed_twice()),
        }

        if self.plan.is_exempt {
            return Ok(());
        }
        self.locate(request)
    }

    fn begin_outside(&mut self, request: &mut F::Request) {
        self.plan = Plan::of(&self.rules, request);
        let names_route = self.plan.keys(&self.rules).any(|it| !it.routes.is_any());
        self.needs_inner_half = names_route && !self.plan.is_exempt;

        let passage = Passage {
            rules: self.rules.clone(),
            is_exempt: self.plan.is_exempt,
            taken_over: Arc::default(),
        };
        self.taken_over = Some(passage.taken_over.clone());
        F::insert(request, passage);
    }

    /// Goes on under the outer half's policy, and with what its limits said.
    fn take_over(&mut self, earlier: Limits, request: &F::Request) -> Result<(), Refusal> {
        let passage = F::get::<Passage>(request).ok_or_else(passed_twice)?;
        if passage.taken_over.swap(true, Relaxed) {
            return Err(passed_twice());
        }
        self.rules = passage.rules;
        self.limits = earlier;
        self.plan = Plan::of(&self.rules, request);
        self.plan.is_exempt = passage.is_exempt;
        Ok(())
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
        let caller = match (F::get::<Caller>(request), &self.gate.hooks.identify) {
            (Some(caller), _) => caller,
            (None, Some(Identify::Now(identify))) => identify(&RequestHead(request))?,
            (None, Some(Identify::Later(identify))) => {
                let lookup = identify(&RequestHead(request));
                lookup.await?
            }
            (None, None) => return Ok(()),
        };
        F::insert(request, caller.clone());
        self.rules
            .names
            .check(&caller, &self.gate.observers, &self.facts);
        self.facts.caller = Some(caller);
        self.report(EventKind::Identified, None);
        Ok(())
    }
}

fn passed_twice() -> Refusal {
    let fix = "the request passes one gate twice: use `layer()`, or each half once";
    Refusal::of(RefusalKind::Misconfigured, fix)
}
