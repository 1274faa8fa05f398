//! Reading a request's body for the rules that need it.

use crate::framework::Request;
use crate::request::body;
use crate::request::facts::RequestFacts;
use crate::stages::visit::Visit;

/// Adds the body to `facts`, unless it is there. A failure is kept in its place, and refuses the
/// request only if an enforced rule needs the body.
pub(crate) async fn read_body(visit: &Visit, facts: &mut RequestFacts, request: &mut impl Request) {
    if facts.body.is_some() {
        return;
    }
    let limit = largest_body(visit);
    let patience = visit.rules.body_timeout;
    let body = body::read(request, limit, patience, &visit.gate.budget, facts.sender()).await;
    facts.body = Some(body);
}

/// The smallest enforced cap. Without one, enough to try each shadow cap.
fn largest_body(visit: &Visit) -> usize {
    let caps = |shadow| {
        let rules = visit.sizes().filter(move |it| it.shadow == shadow);
        rules.filter_map(|it| it.max_body)
    };
    let tried = caps(true).fold(visit.rules.max_buffered_body, usize::max);
    caps(false).min().unwrap_or(tried)
}
