//! The response headers that give a call's id, its cost and the remaining credit.

use catraca::__private::{Charged, new_call_id};
use http::{HeaderName, HeaderValue};

pub(crate) const ID: HeaderName = HeaderName::from_static("x-call-id");
const COST: HeaderName = HeaderName::from_static("x-call-cost");
const REMAINING: HeaderName = HeaderName::from_static("x-credit-remaining");

/// The id of one request. A proxy puts it into each request's extensions, and a priced call then has that
/// id in the journal.
///
/// ```
/// use catraca_http::proxy::CallId;
///
/// let mut request = http::Request::new(());
/// request.extensions_mut().insert(CallId::generate());
/// ```
#[derive(Clone, Debug)]
pub struct CallId(HeaderValue);

impl CallId {
    /// The name of the response header that carries the id.
    pub const HEADER: HeaderName = ID;

    /// Generates a unique id.
    pub fn generate() -> Self {
        Self(value_of(new_call_id()))
    }

    /// Converts the id into a header value.
    pub fn into_header_value(self) -> HeaderValue {
        self.0
    }

    /// Whether `name` is one of the headers that report a call's id, its cost or the remaining
    /// credit. A proxy removes these from its upstream's responses.
    pub fn is_call_header(name: &str) -> bool {
        [ID, COST, REMAINING].iter().any(|it| it.as_str() == name)
    }

    pub(crate) fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }
}

/// The cost and credit headers for a response whose call was charged before the response is sent.
pub(crate) fn of_charge(charged: Charged) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let amounts = [(COST, Some(charged.amount)), (REMAINING, charged.available)];
    amounts
        .into_iter()
        .filter_map(|(name, amount)| Some((name, value_of(amount?.to_string()))))
}

/// Converts an id or an amount into a header value.
pub(crate) fn value_of(text: String) -> HeaderValue {
    text.try_into().expect("ids and amounts are visible ASCII")
}
