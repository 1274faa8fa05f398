//! A request's meters, from a stage's reservation to the end of the response's body.

use std::sync::Arc;

use catraca::Meter;

use crate::framework::Framework;
use crate::metered_body::MeteredBody;
use crate::stages::state::RequestState;

impl<F: Framework> RequestState<F> {
    pub fn new_meter(&self) -> Meter {
        let is_observed = !self.gate.observers.is_empty();
        let caller = is_observed.then(|| Arc::new(self.facts.without_body()) as _);
        self.rules
            .blank_meter()
            .for_request(caller, self.limits.meter.upgrade())
    }

    /// Settles now if the response is whole, so that its headers show the result. Otherwise its body takes the handler's meter.
    pub async fn settle(&mut self, response: &mut F::Response) {
        let mut meters = std::mem::take(&mut self.meters);
        let status = self.outcome(response);
        for rule in self
            .plan
            .limits(&self.rules)
            .filter(|it| it.refunds_on(status))
        {
            meters.iter().for_each(|meter| meter.waive(&rule.name));
        }

        F::wrap_body(response, |frames| {
            let mut body = MeteredBody::new(frames);
            if !body.is_whole() {
                body.meter = meters.pop();
            }
            body
        });

        for meter in meters {
            // After a failure the headers show the estimate, and the observer has heard.
            for settled in meter.settle_and_tell().await.unwrap_or_default() {
                self.limits
                    .revise(settled.limit.name(), settled.status, settled.at);
            }
        }
    }
}
