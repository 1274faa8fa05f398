//! Contacts and batches, under axum.

mod data;
mod queue;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Extension, Path, State};
use axum::http::{HeaderValue, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use catraca_axum::{Axum, Caller, GateBuilder, Refusal, RefusalKind, Rejection};
pub use queue::Queue;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::credential::{identify, owner};
use crate::demo::{axum_delay, new_id, not_found, parse};

/// The built-in policy.
pub const POLICY: &str = include_str!("../policies/crm.toml");

/// Adds authentication and the error envelope.
pub fn gate(builder: GateBuilder<Axum>) -> GateBuilder<Axum> {
    builder.identify(identify).render(|refusal, _| {
        let category = if refusal.status() == 429 {
            "RATE_LIMITS".into()
        } else {
            refusal.code().to_uppercase()
        };
        let mut response = refusal.to_json(&json!({
            "status": "error",
            "message": refusal.message(),
            "category": category,
            "correlationId": new_id("cor"),
        }));

        if let Some(reason) = limit_reason(refusal) {
            let reason = HeaderValue::from_static(reason);
            response
                .headers_mut()
                .insert("workfuse-ratelimit-reason", reason);
        }
        response
    })
}

/// Which kind of limit refused the request, if one did.
fn limit_reason(refusal: &Refusal) -> Option<&'static str> {
    if refusal.rules().any(|rule| rule == "batch-size") {
        return Some("batch-size");
    }
    if refusal.rules().any(|rule| rule == "global") {
        return Some("global-rate");
    }
    match refusal.kind() {
        RefusalKind::RateLimited | RefusalKind::NeverFits => Some("endpoint-rate"),
        _ => None,
    }
}

type App = State<Arc<Queue>>;
type Who = Extension<Caller>;
type Answer = Result<(StatusCode, Json<Value>), Rejection>;

#[derive(Deserialize)]
struct Contact {
    email: String,
}

#[derive(Deserialize)]
struct Batch {
    items: Vec<Value>,
}

/// The routes.
pub fn routes(queue: Arc<Queue>) -> Router {
    Router::new()
        .route("/crm/contacts", get(count_contacts).post(create_contact))
        .route(
            "/crm/events",
            post(async || (StatusCode::CREATED, Json(json!({ "id": new_id("evt") })))),
        )
        .route("/crm/contacts/batch/upsert", post(accept_batch))
        .route("/crm/batches/{id}", get(show_batch))
        .fallback(async || Rejection::from(not_found()))
        .layer(axum::middleware::from_fn(axum_delay))
        .with_state(queue)
}

async fn count_contacts(queue: App, who: Who) -> Answer {
    let total = queue
        .data
        .with(move |db| data::count_contacts(db, &owner(&who)))
        .await?;
    Ok((StatusCode::OK, Json(json!({ "total": total }))))
}

async fn create_contact(queue: App, who: Who, body: Bytes) -> Answer {
    let Contact { email } = parse(&body)?;
    let status = queue
        .data
        .with(move |db| data::upsert_contact(db, &owner(&who), &email))
        .await?;
    if status == "rejected" {
        return Err(Refusal::new(400, "invalid_request", "email needs an @").into());
    }
    Ok((StatusCode::CREATED, Json(json!({ "status": status }))))
}

async fn accept_batch(queue: App, who: Who, body: Bytes) -> Answer {
    let Batch { items } = parse(&body)?;
    let id = new_id("bat");
    let now = jiff::Timestamp::now();
    let answer =
        json!({ "batchId": id, "accepted": items.len(), "receivedAt": format!("{now:.3}") });

    queue
        .data
        .with(move |db| data::add_batch(db, &id, &owner(&who), &items.into()))
        .await?;
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

async fn show_batch(queue: App, who: Who, Path(id): Path<String>) -> Answer {
    let batch = queue
        .data
        .with(move |db| data::describe_batch(db, &id, &owner(&who)))
        .await?;
    Ok((StatusCode::OK, Json(batch.ok_or_else(not_found)?)))
}
