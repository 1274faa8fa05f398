use axum::extract::ws::{Message, WebSocket};
use catraca_http::{Caller, Permit};
use futures_util::TryStreamExt;

use super::chat::{Answer, Chat};
use super::{UsageQuery, embed, envelope, usage};
use crate::demo::not_found;

const EVENT_STREAM: (&str, &str) = ("content-type", "text/event-stream");

/// The routes under axum.
pub fn axum_routes(gate: catraca_axum::Catraca) -> axum::Router {
    use axum::body::{Body, Bytes};
    use axum::extract::{Extension, Query, State, WebSocketUpgrade};
    use axum::http::HeaderMap;
    use axum::response::IntoResponse;
    use axum::routing::{get, post};
    use axum::{Json, Router};
    use catraca_axum::{Catraca, Rejection, RequestMeter};
    type App = State<Catraca>;
    type Who = Extension<Caller>;

    let chat = async |meter: RequestMeter, headers: HeaderMap, body: Bytes| {
        let chat = Chat::new(meter.into(), |name| Some(headers.get(name)?.as_bytes()));
        Ok::<_, Rejection>(match chat.answer(&body).await? {
            Answer::Whole(completion) => Json(completion).into_response(),
            Answer::Events(events) => ([EVENT_STREAM], Body::from_stream(events)).into_response(),
        })
    };
    let embeddings = async |gate: App, who: Who, body: Bytes| {
        embed(&gate, &who, &body)
            .await
            .map(Json)
            .map_err(Rejection::from)
    };
    let usage = async |gate: App, who: Who, query: Query<UsageQuery>| {
        usage(&gate, &who, &query.model)
            .await
            .map(Json)
            .map_err(Rejection::from)
    };
    let realtime = async |gate: App, who: Who, meter: RequestMeter, upgrade: WebSocketUpgrade| {
        let permit = meter.permit();
        upgrade.on_upgrade(|socket| echo(socket, gate.0, who.0, permit))
    };
    let nothing = async || Rejection::from(not_found());

    Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/embeddings", post(embeddings))
        .route("/v1/realtime", get(realtime))
        .route("/v1/usage", get(usage))
        .fallback(nothing)
        .method_not_allowed_fallback(nothing)
        .with_state(gate)
}

/// The permit holds a slot for as long as the socket is open.
async fn echo(mut socket: WebSocket, gate: catraca_axum::Catraca, who: Caller, _permit: Permit) {
    while let Some(Ok(message)) = socket.recv().await {
        let Message::Text(text) = message else {
            continue;
        };
        let reply = match gate.charge("inputs", &who, 1).await {
            Ok(()) => text,
            Err(refusal) => envelope(&refusal).to_string().into(),
        };
        if socket.send(Message::Text(reply)).await.is_err() {
            break;
        }
    }
}

/// The same routes under actix, without the WebSocket.
pub fn actix_routes(gate: catraca_actix::Catraca, config: &mut actix_web::web::ServiceConfig) {
    use actix_web::web::{Bytes, Data, Json, Query, ReqData, get, post, to};
    use actix_web::{HttpRequest, HttpResponse};
    use catraca_actix::{Catraca, Rejection, RequestMeter};
    type App = Data<Catraca>;
    type Who = ReqData<Caller>;

    let chat = async |meter: RequestMeter, request: HttpRequest, body: Bytes| {
        let chat = Chat::new(meter.into(), |name| {
            Some(request.headers().get(name)?.as_bytes())
        });
        Ok::<_, Rejection>(match chat.answer(&body).await? {
            Answer::Whole(completion) => HttpResponse::Ok().json(completion),
            Answer::Events(events) => HttpResponse::Ok()
                .insert_header(EVENT_STREAM)
                .streaming(events.map_ok(Bytes::from)),
        })
    };
    let embeddings = async |gate: App, who: Who, body: Bytes| {
        embed(&gate, &who, &body)
            .await
            .map(Json)
            .map_err(Rejection::from)
    };
    let usage = async |gate: App, who: Who, query: Query<UsageQuery>| {
        usage(&gate, &who, &query.model)
            .await
            .map(Json)
            .map_err(Rejection::from)
    };

    config
        .app_data(Data::new(gate))
        .route("/v1/chat/completions", post().to(chat))
        .route("/v1/embeddings", post().to(embeddings))
        .route("/v1/usage", get().to(usage))
        .default_service(to(async || {
            Err::<HttpResponse, Rejection>(not_found().into())
        }));
}
