//! The stages that a request goes through, for any framework. The `serve` module shows the whole
//! flow.

pub(crate) mod admission;
pub(crate) mod answer;
pub(crate) mod body;
pub(crate) mod call_state;
pub(crate) mod claim;
pub(crate) mod combined;
pub(crate) mod detached;
pub(crate) mod driver;
pub(crate) mod gate_call;
pub(crate) mod handler;
pub(crate) mod identity;
pub(crate) mod keyed;
pub(crate) mod limits;
pub(crate) mod metered_caller;
pub(crate) mod method_override;
pub(crate) mod nesting;
pub(crate) mod outcome;
pub(crate) mod payment;
pub(crate) mod recording;
pub(crate) mod relay;
pub(crate) mod replay;
pub(crate) mod request_context;
pub(crate) mod serve;
pub(crate) mod shared;
pub(crate) mod sizes;
pub(crate) mod stop;
pub(crate) mod upstream;
pub(crate) mod waiting;
