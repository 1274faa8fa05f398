//! The seam between this crate and a framework's adapter. It is not part of the API, and changes in any release.

pub use bytes::Bytes;
pub use http;

pub use crate::framework::{Download, Framework, Half, Next, Reply};
pub use crate::head::{Head, HeaderValues, Snapshot};
pub use crate::plan::client_ip::{ClientIp, ForwardingHeader};
pub use crate::plan::key::KeyFormat;
pub use crate::request::fingerprint::fingerprint;
pub use crate::stages::recording::Work;
pub use crate::stages::state::Visit;
pub use crate::upload::Upload;
