//! Builds the request that is sent to the upstream.

use catraca_tower::proxy::CallId;
use catraca_tower::{Body, Caller, ClaimHandle, Refusal};
use http::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TE, TRANSFER_ENCODING,
};
use http::uri::Scheme;
use http::{HeaderValue, Request, Uri, Version};
use http_body::Body as _;

use crate::headers::{self, Peer};
use crate::identity::key_entry::is_id_from_digest;
use crate::refusals::invalid;
use crate::settings::Settings;
use crate::shared::Shared;
use crate::transfer::Upload;
use crate::upstream::Upstream;

/// The facts about a call that affect the request sent to the upstream.
pub(crate) struct Intent<'a> {
    pub claim: Option<&'a ClaimHandle>,
    pub upstream: &'a Upstream,
    pub reads_usage: bool,
    /// Usage is read from the response's body, and not only from its headers.
    pub reads_body: bool,
    pub is_websocket: bool,
    pub is_preflight: bool,
}

pub(crate) fn outgoing(
    request: Request<Body>,
    intent: &Intent<'_>,
    peer: &Peer,
    shared: &Shared,
    settings: &Settings,
) -> Result<Request<Upload>, Refusal> {
    let (mut head, mut body) = request.into_parts();
    let origin = &intent.upstream.client.origin;
    let fields = &mut head.headers;
    if intent.is_preflight {
        // A preflight is neither authenticated nor charged, so it must not be able to trigger any work.
        body = Body::default();
        for name in [&CONTENT_LENGTH, &CONTENT_TYPE]
            .into_iter()
            .chain(settings.credential_headers())
        {
            fields.remove(name);
        }
    }
    let is_grpc = headers::is_grpc(fields);
    let wants_trailers =
        is_grpc || intent.reads_usage || headers::has_token(fields, &TE, "trailers");

    // In HTTP/2, and with an absolute URL in HTTP/1, the host is in the URI's authority.
    let authority = head
        .uri
        .authority()
        .and_then(|it| it.as_str().rsplit('@').next());
    if let Some(Ok(host)) = authority.map(HeaderValue::from_str) {
        fields.insert(HOST, host);
    }
    headers::clean_request(fields, peer, settings);
    headers::add_forwarding(fields, peer);
    if origin.scheme == Scheme::HTTPS || !fields.contains_key(HOST) {
        fields.insert(HOST, origin.host.clone());
    }
    if head.version == Version::HTTP_2 {
        headers::join_cookies(fields);
    }

    if let Some(caller) = head.extensions.get::<Caller>() {
        // The upstream may be a third party, which must not learn a customer's key.
        let is_verified = shared.identifier.verifies() && caller.get("api_key").is_some();
        if is_verified && !settings.forwards_credential {
            for name in settings.credential_headers() {
                fields.remove(name);
            }
        }
        let is_private =
            |name, value| shared.identifier.has_key_file() && is_id_from_digest(name, value);
        let attributes = caller.attributes();
        headers::add_attributes(fields, attributes.filter(|it| !is_private(it.0, it.1)));
    }
    if let Some(id) = head.extensions.remove::<CallId>() {
        headers::add_call_id(fields, id);
    }
    if let Some(claim) = intent.claim {
        headers::add_claim(fields, claim);
    }
    if intent.claim.is_some() || intent.reads_body {
        fields.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    if wants_trailers {
        fields.insert(TE, HeaderValue::from_static("trailers"));
    }
    intent.upstream.set_headers(fields, intent.is_preflight);

    let path = intent.upstream.path_for(&head.uri);
    let path = path.map_err(|_| invalid("the path is too long"))?;
    if is_grpc {
        let host = fields.remove(HOST).unwrap_or_else(|| origin.host.clone());
        let url = |host: &HeaderValue| {
            let builder = Uri::builder()
                .scheme(origin.scheme.clone())
                .authority(host.as_bytes());
            builder.path_and_query(path.clone()).build()
        };
        head.uri = url(&host)
            .or_else(|_| url(&origin.host))
            .unwrap_or_default();
        head.version = Version::HTTP_2;
    } else {
        if intent.is_websocket {
            headers::add_websocket(fields);
        } else if wants_trailers {
            fields.insert(CONNECTION, HeaderValue::from_static("te"));
        }
        // Without this header, hyper would assume that a GET has no body.
        if body.size_hint().exact().is_none()
            && !body.is_end_stream()
            && !fields.contains_key(CONTENT_LENGTH)
        {
            fields.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        head.uri = path.into();
        head.version = Version::HTTP_11;
    }

    // The extensions hold the gate's handles, which must not live as long as the connection's task.
    head.extensions.clear();
    Ok(Request::from_parts(
        head,
        Upload::new(body, settings.outline.body_timeout()),
    ))
}
