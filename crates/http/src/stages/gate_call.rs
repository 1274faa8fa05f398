//! All the state that a gate keeps for one request, from its entry to its response.

use std::sync::Arc;

use crate::framework::{Half, Request};
use crate::request::facts::RequestFacts;
use crate::stages::call_state::CallState;
use crate::stages::request_context::RequestContext;
use crate::stages::shared::Shared;

pub(crate) struct GateCall {
    pub context: RequestContext,
    pub facts: RequestFacts,
    pub state: CallState,
}

impl GateCall {
    /// The result is boxed, since a framework moves the future that holds it several times.
    #[inline]
    pub fn enter(gate: Arc<Shared>, half: Half, request: &impl Request) -> Box<Self> {
        let mut context = RequestContext::enter(gate, half, request);
        Box::new(Self {
            facts: context.locate(request),
            state: CallState::new(&context),
            context,
        })
    }
}
