//! The crate's public items. The crates that build on it re-export these, and so leave out `__adapter`.

pub use crate::caller::Caller;
pub use crate::gate::builder::GateBuilder;
pub use crate::gate::explain_balances::BalanceExplanation;
pub use crate::gate::handle::Gate;
pub use crate::gate::operator::Explanation;
pub use crate::head::RequestHead;
pub use crate::plan::checks::warnings::PolicyWarning;
pub use crate::plan::limits::tier::QuotaSource;
pub use crate::policy::condition::{Condition, Match};
pub use crate::policy::document::{Dialect, Policy};
pub use crate::policy::error::PolicyError;
pub use crate::policy::idempotency_rule::IdempotencyRule;
pub use crate::policy::limit_rule::{LimitRule, Stage};
pub use crate::policy::size_rule::SizeRule;
pub use crate::refusal::{Refusal, RefusalKind};
pub use crate::request::inquiry::Inquiry;
pub use crate::request::limits::Limits;
pub use crate::stages::claim::ClaimHandle;
pub use catraca::__private::api::*;

/// Builders for a policy's prices, discounts and balances. The money itself is kept in the
/// [`books`](crate::books).
pub mod pricing {
    pub use crate::policy::balance_rule::BalanceRule;
    pub use crate::policy::discount_rule::DiscountRule;
    pub use crate::policy::price_rule::PriceRule;
}

/// The extra API that a reverse proxy needs, beyond what handlers use.
pub mod proxy {
    pub use crate::plan::outline::{ExactRoutes, Outline};
    pub use crate::policy::proxy_options::{ProxyOptions, UpstreamRule};
    pub use crate::request::budget::Buffer;
    pub use crate::request::call_headers::CallId;
    pub use crate::request::listener::{RequestEvent, RequestListener};
    pub use crate::request::proxy_context::ProxyContext;
    pub use crate::stray::stray_character;
}

/// Runs a policy against logged requests, as `catraca simulate` does.
pub mod simulation {
    pub use crate::gate::logged::LoggedRequest;
    pub use crate::gate::simulation::{Played, Simulation};
}
