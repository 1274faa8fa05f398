//! The admin API, which serves each verb (operator command) as `POST /v1/VERB`. Registering a verb adds both its route
//! and its OpenAPI description.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::{get, post};
use catraca_tower::{Error, Refusal, RefusalKind};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::openapi::Description;
use super::responses::{problem, text};
use super::token::Token;
use crate::gateway::Gateway;
use crate::refusals::invalid;
use crate::verbs::error::VerbError;
use crate::verbs::verb::{Target, Verb};
use crate::verbs::{api_keys, balances, held_keys, limits, reports};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 1 << 20;

struct Api {
    gateway: Gateway,
    token: Token,
    router: Router,
    description: Description,
}

pub(super) fn router(gateway: &Gateway, token: Token) -> Router {
    let api = Api {
        gateway: gateway.clone(),
        token,
        router: Router::new(),
        description: Description::new(),
    };
    let Api {
        router,
        description,
        ..
    } = api
        .verb::<limits::Explain>("Limits")
        .verb::<limits::Reset>("Limits")
        .verb::<limits::GrantQuota>("Limits")
        .verb::<limits::Block>("Limits")
        .verb::<limits::Revoke>("Limits")
        .verb::<limits::Grants>("Limits")
        .verb::<limits::Charge>("Limits")
        .verb::<held_keys::Held>("Idempotency keys")
        .verb::<held_keys::Forget>("Idempotency keys")
        .verb::<held_keys::Resolve>("Idempotency keys")
        .verb::<balances::Credit>("Balances")
        .verb::<balances::Debit>("Balances")
        .verb::<balances::Balance>("Balances")
        .verb::<balances::Settle>("Balances")
        .verb::<balances::Release>("Balances")
        .verb::<balances::Refund>("Balances")
        .verb::<reports::Journal>("Reports")
        .verb::<reports::Spending>("Reports")
        .verb::<reports::Statements>("Reports")
        .verb::<api_keys::CreateKey>("API keys")
        .verb::<api_keys::ListKeys>("API keys")
        .verb::<api_keys::UpdateKeys>("API keys")
        .verb::<api_keys::RotateKey>("API keys")
        .verb::<api_keys::RevokeKey>("API keys");

    let document = format!("{:#}\n", description.into_document());
    let unknown = async move |headers: HeaderMap| {
        let hint = "there is no such route: GET /openapi.json lists the commands, and /console is for people";
        problem(
            check_token(token, &headers)
                .err()
                .unwrap_or(Refusal::new(404, "not_found", hint)),
        )
    };
    router
        .route(
            "/openapi.json",
            get(async move || text("application/json", document)),
        )
        .fallback(unknown)
}

impl Api {
    fn verb<V: Verb>(mut self, group: &str) -> Self {
        let path = format!("/v1/{}", V::NAME);
        self.description.add::<V>(&path, group);
        let (gateway, token) = (self.gateway.clone(), self.token);
        let handler = move |request| async move {
            let answer = answer::<V>(&gateway, token, request).await;
            answer.map_or_else(problem, |json| {
                text("application/json", format!("{json}\n"))
            })
        };
        Self {
            router: self.router.route(&path, post(handler)),
            ..self
        }
    }
}

async fn answer<V: Verb>(
    gateway: &Gateway,
    token: Token,
    request: Request,
) -> Result<Value, Refusal> {
    check_token(token, request.headers())?;
    let verb: V = serde_json::from_value(read_arguments(request).await?.into())
        .map_err(|it| invalid(it.to_string()))?;
    let settings = gateway.0.settings.load_full();
    let target = Target {
        gate: Some(gateway.gate()),
        policy: Some(&settings.outline),
        api_keys: gateway.0.identifier.database_keys(),
    };
    target
        .run(verb)
        .await
        .map(|it| json!(it))
        .map_err(refusal_for)
}

fn check_token(token: Token, headers: &HeaderMap) -> Result<(), Refusal> {
    if token.is_bearer_in(headers) {
        return Ok(());
    }
    let refusal = Refusal::new(
        401,
        "unauthorized",
        "send CATRACA_ADMIN_TOKEN as the bearer token",
    );
    Err(refusal.with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
}

/// Parses the request body as a JSON object. An empty body means no arguments.
async fn read_arguments(request: Request) -> Result<Map<String, Value>, Refusal> {
    let body = timeout(
        BODY_TIMEOUT,
        axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES),
    )
    .await;
    let body = body
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| invalid("the body is above 1 MiB, or has not arrived"))?;
    match body.trim_ascii() {
        b"" => Ok(Map::new()),
        json => serde_json::from_slice(json)
            .map_err(|it| invalid(format!("the body must be a JSON object: {it}"))),
    }
}

/// Maps a verb's error to a response. In a service, a wrong rule name is a misconfiguration (500). Here the name comes
/// from the request's arguments, so it is a 400.
fn refusal_for(error: VerbError) -> Refusal {
    match error {
        VerbError::Failed(error @ (Error::Store(_) | Error::IdReused | Error::NotFound(_))) => {
            error.into()
        }
        VerbError::Refused(refusal) if refusal.kind() != RefusalKind::Misconfigured => refusal,
        other => invalid(other.to_string()),
    }
}
