//! The interface between this crate and an adapter that builds on it. It is not part of the public
//! API, and may change in any release.
//!
//! Such an adapter implements [`Stack`] to supply its body type and its router's information. Its
//! layer hands each request to [`serve`].

pub use crate::convert::Http;
pub use crate::serve::{Serving, serve};
pub use crate::stack::{BoxError, Stack};
