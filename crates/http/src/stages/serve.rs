//! One request's way through a gate, from top to bottom:
//!
//! exemptions, limits by IP, identify, limits by caller, idempotency, limits on new work, handler

use std::sync::Arc;

use crate::framework::{Framework, Half};
use crate::policy::limit_rule::Stage;
use crate::refusal::Refusal;
use crate::stages::keyed::Keyed;
use crate::stages::shared::Shared;
use crate::stages::state::RequestState;
use crate::stages::work::{ClaimedRequest, Detach};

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
        let mut state = RequestState::<F>::new(gate);
        let mut response = match admit(&mut state, half, &mut request).await {
            Ok(None) => state.handle(request, next).await,
            Ok(Some(Keyed::Claimed(claim))) => {
                return ClaimedRequest::detach(state, claim, request, next).await;
            }
            Ok(Some(Keyed::Replay(reply))) => F::reply(Some(request), *reply),
            Err(refusal) => state.refuse(Some(request), refusal),
        };
        state.finish(&mut response).await;
        response
    }
}

/// Every step before the handler. A request with an idempotency key has its last stage once it is detached.
async fn admit<F: Framework>(
    state: &mut RequestState<F>,
    half: Half,
    request: &mut F::Request,
) -> Result<Option<Keyed>, Refusal> {
    state.enter(half, request)?;
    if state.plan.is_exempt {
        return Ok(None);
    }

    if half != Half::Inner {
        state.decide(Stage::Ip, request).await?;
    }
    if half == Half::Outer {
        return Ok(None);
    }

    state.identify(request).await?;
    state.decide(Stage::Caller, request).await?;

    if state.plan.has_keys
        && let Some(keyed) = Box::pin(state.claim(request)).await?
    {
        return Ok(Some(keyed));
    }
    state.decide(Stage::NewWork, request).await?;
    Ok(None)
}
