//! The interface between this crate and a framework's adapter. It is not part of the public API,
//! and may change in any release.
//!
//! An adapter exposes its requests as a [`Request`], converts responses as a [`Framework`], and
//! declares its layer as an [`Adapter`]. That layer hands each request to [`enter`], and wraps the
//! inner service as [`Next`] and [`Detach`]. An adapter knows nothing about rules or stores. The
//! remaining exports are for the fuzz targets and benchmarks.

pub use bytes::Bytes;
pub use catraca::__private::{Adopt, Detached, Orphan};
pub use http;
pub use http_body::Frame;

pub use crate::framework::{BodyItem, Framework, Half, Next, Request, Trailers, WholeResponse};
pub use crate::gate::adapter::{enter, is_winding_down, read_body, wind_down};
pub use crate::gate::handle::Adapter;
pub use crate::head::{Head, HeaderValues};
pub use crate::plan::attributes::client_ip::{ClientIp, ForwardingHeader};
pub use crate::plan::keys::key_format::KeyFormat;
pub use crate::request::fingerprint::fingerprint;
pub use crate::request::limits::meter_of;
pub use crate::snapshot::Snapshot;
pub use crate::stages::claim::{completion, missing_claim};
pub use crate::stages::detached::{Detach, PendingRequest};
pub use crate::stages::relay::{Download, Relay, SendBody};
pub use crate::stages::serve::Direct;
pub use crate::upload::Upload;

/// The public items, for the crates that re-export them.
pub mod api {
    pub use crate::api::*;
}
