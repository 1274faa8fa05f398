//! Marketing events, under actix.

use actix_web::{HttpResponse, web};
use catraca_actix::{Actix, Caller, GateBuilder, Refusal, RefusalKind, Rejection};
use serde_json::{Value, json};

use crate::credential::identify;
use crate::demo::{new_id, not_found, parse};

/// The built-in policy.
pub const POLICY: &str = include_str!("../policies/tracking.toml");

/// Adds authentication and the error envelope.
pub fn gate(builder: GateBuilder<Actix>) -> GateBuilder<Actix> {
    builder
        .identify(|request| {
            let caller = identify(request)?;
            if caller.get("key_name") == Some("expired") {
                return Err(Refusal::new(401, "expired_api_key", "this key has expired"));
            }
            Ok(caller)
        })
        .render(|refusal, request| {
            let (status, kind, code) = classify(refusal);
            let envelope = json!({
                "error": {
                    "type": kind,
                    "code": code,
                    "message": refusal.message(),
                    "request_id": request.header("x-request-id"),
                },
            });
            refusal.clone().with_status(status).to_json(&envelope)
        })
}

/// The status, type and code that this API's contract gives a refusal.
fn classify(refusal: &Refusal) -> (u16, &'static str, &str) {
    match (refusal.kind(), refusal.status()) {
        (RefusalKind::KeyReused, _) | (_, 409) => (409, "validation_error", "idempotency_conflict"),
        (_, 401) => (401, "authentication_error", refusal.code()),
        (_, 403) => (403, "authorization_error", refusal.code()),
        (_, 404) => (404, "not_found_error", "resource_not_found"),
        (_, 429) => (429, "rate_limit_error", "rate_limit_exceeded"),
        (_, status @ 500..) => (status, "api_error", "internal_error"),
        _ if refusal.code() == "missing_parameter" => (400, "validation_error", refusal.code()),
        (_, status) => (status, "validation_error", "invalid_parameter"),
    }
}

/// The routes.
pub fn routes(config: &mut web::ServiceConfig) {
    config
        .route(
            "/v3/fields",
            web::get().to(async || web::Json(json!({ "fields": ["name", "timestamp"] }))),
        )
        .route(
            "/v3/query",
            web::post().to(async || web::Json(json!({ "rows": [] }))),
        )
        .route("/v3/tracking/events", web::post().to(create_event))
        .route(
            "/v3/tracking/containers/{id}/events",
            web::post().to(create_event),
        )
        .default_service(web::to(async || {
            Err::<HttpResponse, Rejection>(not_found().into())
        }));
}

async fn create_event(
    caller: web::ReqData<Caller>,
    body: web::Bytes,
) -> Result<HttpResponse, Rejection> {
    if caller.get("key_name") == Some("readonly") {
        let message = "this key cannot send events";
        return Err(Refusal::new(403, "insufficient_scope", message).into());
    }

    let event: Value = parse(&body)?;
    let config = &event["config"];
    if config.is_null() {
        return Err(Refusal::new(400, "missing_parameter", "config is missing").into());
    }
    if !config["name"].is_string() {
        let message = "config.name must be a string";
        return Err(Refusal::new(400, "invalid_parameter", message).into());
    }

    Ok(HttpResponse::Created().json(json!({ "id": new_id("evt") })))
}
