//! The seam between this crate and a framework's adapter. It is not part of the API, and changes in any release.
//!
//! An adapter shows its requests as a [`Head`], converts bodies and responses as a [`Framework`], and names its layer as
//! an [`Adapter`]. That layer hands each request to `Gate::serve`, with the service behind it as [`Next`] and [`Detach`].
//! It knows no rule and no store. The rest is here for the fuzz targets and benchmarks.

pub use bytes::Bytes;
pub use http;
pub use http_body::Frame;

pub use crate::framework::{Download, Framework, Half, Next, Trailers, WholeResponse};
pub use crate::gate::handle::Adapter;
pub use crate::head::{Head, HeaderValues};
pub use crate::metered_body::MeteredBody;
pub use crate::plan::client_ip::{ClientIp, ForwardingHeader};
pub use crate::plan::key_format::KeyFormat;
pub use crate::request::fingerprint::fingerprint;
pub use crate::snapshot::Snapshot;
pub use crate::stages::work::{ClaimedRequest, Detach};
pub use crate::upload::Upload;
