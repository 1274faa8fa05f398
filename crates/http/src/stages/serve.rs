//! One request's way through a gate, from top to bottom:
//!
//! ```text
//! enter ─▶ admit ─▶ the handler, a replay or a refusal ─▶ settle ─▶ leave
//! ```

use std::sync::Arc;

use crate::framework::{Framework, Half};
use crate::stages::admission::{Admission, Ruling, admit};
use crate::stages::answer::{Answer, render};
use crate::stages::detached::{Detach, DetachedRequest};
use crate::stages::handler::Handling;
use crate::stages::shared::Shared;
use crate::stages::visit::Visit;

/// Answers `request`, with or without `next`.
#[expect(
    clippy::manual_async_fn,
    reason = "an `async fn` would hold the request twice"
)]
#[inline]
pub(crate) fn serve<F: Framework, N: Detach<F>>(
    gate: Arc<Shared>,
    half: Half,
    mut request: F::Request,
    next: N,
) -> impl Future<Output = F::Response> {
    async move {
        let mut visit = Visit::enter(gate, half, &request);
        let mut facts = visit.locate(&request);
        let Admission { mut dues, ruling } = admit(&visit, &mut facts, &mut request).await;

        let mut answer: Answer<F> = match ruling {
            Ruling::Run {
                lacks_key,
                claim: None,
            } if dues.priced.is_none() => {
                let handling = Handling::begin(&visit, &dues, lacks_key, &mut request);
                let response = N::response(next.call(request).await);
                handling.end(&visit, &facts, &dues, response)
            }
            Ruling::Run { lacks_key, claim } => {
                let detached = DetachedRequest {
                    visit,
                    facts,
                    dues,
                    claim,
                    lacks_key,
                    request,
                };
                return next.start(Box::new(detached)).await;
            }
            Ruling::Replay(response) => Answer::of(F::reply(Some(request), *response)),
            Ruling::Refuse(refusal) => Answer::refusing(
                Some(request),
                render(&visit, &facts, &dues.readings, refusal),
            ),
        };

        if dues.need_settling() {
            dues.settle(&visit, &mut answer).await;
        }
        answer.leave(&visit, &mut dues.readings)
    }
}
