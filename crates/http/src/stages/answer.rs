//! The last steps: the handler or a refusal, refunds by status, and the limit headers.

use catraca::{Event, EventKind, Observer};

use crate::framework::{Framework, Next, WholeResponse};
use crate::head::RequestHead;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::dialect;
use crate::stages::state::RequestState;

impl<F: Framework> RequestState<F> {
    /// Runs the handler, and renders a refusal that it raised.
    #[expect(
        clippy::manual_async_fn,
        reason = "an `async fn` would hold the request twice"
    )]
    #[inline]
    pub fn handle(
        &mut self,
        mut request: F::Request,
        next: impl Next<F>,
    ) -> impl Future<Output = F::Response> {
        async move {
            // Even if only a shadow rule read it, a body that was cut short must not reach the handler as a whole one.
            if let Err(refusal) = self.facts.body()
                && refusal.kind() == RefusalKind::InvalidRequest
            {
                return self.refuse(Some(request), refusal);
            }

            self.pass_inwards(&mut request);
            let mut response = next.call(request).await;
            self.hear_from_inside(&mut response);
            // The body's share of the budget is held until now, since the handler may have had a copy.
            self.facts.body = None;

            if let Some(refusal) = self.refusal_in(&mut response) {
                response = F::replace(response, self.render(refusal));
            }
            // Before the body is recorded for an idempotency key, which reads it to its end.
            if !self.meters.is_empty() {
                Box::pin(self.settle(&mut response)).await;
            }
            response
        }
    }

    /// What the handler raised, or a success that had none of the protection that the policy gives its route.
    #[inline]
    fn refusal_in(&self, response: &mut F::Response) -> Option<Refusal> {
        let is_unprotected = self.needs_inner_half && !self.was_taken_over();
        if is_unprotected && (200..300).contains(&self.outcome(response)) {
            let fix = "the handler ran without its idempotency rule: add `inner_layer()` around its route";
            return Some(Refusal::of(RefusalKind::Misconfigured, fix));
        }
        F::take_note(response)
    }

    pub fn refuse(&mut self, request: Option<F::Request>, refusal: Refusal) -> F::Response {
        F::reply(request, self.render(refusal))
    }

    /// Reports `refusal`, and makes its response.
    pub fn render(&mut self, mut refusal: Refusal) -> WholeResponse {
        self.refused = Some(refusal.kind());
        if let (RefusalKind::RateLimited, Some(wait)) = (refusal.kind(), refusal.retry_after()) {
            refusal = refusal.with_retry_after(wait.max(self.limits.longest_wait()));
            self.retry_after = refusal.retry_after();
        }

        let event = Event::new(
            EventKind::Refused,
            refusal.rules().next(),
            Some(&self.facts),
        );
        let event = event.with_refusal(refusal.code(), refusal.message(), refusal.retry_after());
        self.gate.observers.observe(&event);

        if self.is_grpc {
            self.grpc_refusal = Some(refusal.status());
            return refusal.to_grpc();
        }
        let (Some(render), Some(head)) = (&self.gate.hooks.render, &self.facts.snapshot) else {
            return refusal.to_problem();
        };
        let mut reply = render(&refusal, &RequestHead(head));
        refusal.add_headers(reply.headers_mut());
        reply
    }

    pub async fn finish(&mut self, response: &mut F::Response) {
        if !self.meters.is_empty() {
            Box::pin(self.settle(response)).await;
        }
        if !self.receipts.is_empty() {
            Box::pin(self.refund(self.outcome(response))).await;
        }
        for reading in self.inner_readings.drain(..) {
            self.limits.readings.push(reading);
        }

        let set = |name, value| F::set_header(response, name, value);
        dialect::write(
            self.rules.dialect,
            &self.limits.readings,
            self.retry_after,
            set,
        );
        self.pass_outwards(response);
    }

    /// A refund that fails leaves the charge, and the observer hears of it.
    async fn refund(&mut self, status: u16) {
        for mut receipt in std::mem::take(&mut self.receipts) {
            receipt.retain(|name| {
                let mut rules = self.plan.limits(&self.rules);
                rules.any(|rule| {
                    *rule.name == *name && rule.refunds_on(status) && !rule.metering.is_settled()
                })
            });
            let left = self.gate.limiter.refund_and_peek(receipt).await;
            for (limit, status, at) in left.unwrap_or_default() {
                self.limits.revise(limit.name(), status, at);
            }
        }
    }
}
