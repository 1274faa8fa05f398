//! Every step before the handler:
//!
//! exemptions, limits by IP, identify, limits by caller, idempotency, limits on new work

use crate::framework::{Request, WholeResponse};
use crate::policy::limit_rule::Stage;
use crate::refusal::{Refusal, RefusalKind};
use crate::request::facts::RequestFacts;
use crate::stages::claim::ClaimHandle;
use crate::stages::dues::Dues;
use crate::stages::identity::identify;
use crate::stages::keyed::{Keyed, claim_key};
use crate::stages::limits::decide;
use crate::stages::visit::Visit;

/// What becomes of a request, with all that must be settled, refunded or recorded for it. If this is
/// dropped, its estimates come back and its claim is withdrawn.
pub(crate) struct Admission {
    pub ruling: Ruling,
    pub dues: Dues,
}

pub(crate) enum Ruling {
    Run {
        /// An idempotency rule covers the request, which came without its optional key.
        lacks_key: bool,
    },
    RunClaimed(ClaimHandle),
    Replay(Box<WholeResponse>),
    Refuse(Refusal),
}

/// It adds the caller to `facts`, and the body if a rule needs that.
pub(crate) async fn admit(
    visit: &Visit,
    facts: &mut RequestFacts,
    request: &mut impl Request,
) -> Admission {
    let mut dues = Dues::new(visit.nesting.readings());
    let ruling = pass_stages(visit, facts, request, &mut dues).await;
    Admission {
        ruling: ruling.unwrap_or_else(Ruling::Refuse),
        dues,
    }
}

async fn pass_stages<R: Request>(
    visit: &Visit,
    facts: &mut RequestFacts,
    request: &mut R,
    dues: &mut Dues,
) -> Result<Ruling, Refusal> {
    visit.check_set_up::<R>(facts)?;
    if visit.plan.is_exempt {
        return Ok(Ruling::Run { lacks_key: false });
    }

    if visit.nesting.outer_half().is_none() {
        decide(Stage::Ip, visit, facts, request, dues).await?;
    }
    if visit.nesting.is_outer_half() {
        check_body_is_whole(facts)?;
        return Ok(Ruling::Run { lacks_key: false });
    }

    identify(visit, facts, request).await?;
    decide(Stage::Caller, visit, facts, request, dues).await?;

    let mut ruling = Ruling::Run { lacks_key: false };
    if visit.plan.has_keys {
        ruling = match Box::pin(claim_key(visit, facts, request)).await? {
            Keyed::No => ruling,
            Keyed::WithoutKey => Ruling::Run { lacks_key: true },
            Keyed::Claimed(claim) => Ruling::RunClaimed(claim),
            Keyed::Replay(response) => return Ok(Ruling::Replay(response)),
        };
    }

    let new_work = decide(Stage::NewWork, visit, facts, request, dues).await;
    if let Err(refusal) = new_work.and_then(|()| check_body_is_whole(facts)) {
        if let Ruling::RunClaimed(claim) = ruling {
            // Awaited, so that a retry finds the key free.
            let _ = claim.attempt.withdraw().await;
        }
        return Err(refusal);
    }
    Ok(ruling)
}

/// Even if only a shadow rule read it, a body that was cut short must not reach the handler.
#[inline]
fn check_body_is_whole(facts: &RequestFacts) -> Result<(), Refusal> {
    match &facts.body {
        Some(Err(refusal)) if refusal.kind() == RefusalKind::InvalidRequest => Err(refusal.clone()),
        _ => Ok(()),
    }
}
