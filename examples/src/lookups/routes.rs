use std::sync::Arc;

use catraca_http::Caller;

use super::Lookups;
use crate::demo::{axum_delay, not_found};

/// The routes under axum.
pub fn axum_routes(lookups: Arc<Lookups>) -> axum::Router {
    use axum::body::Bytes;
    use axum::extract::{Extension, Path, State};
    use axum::http::{StatusCode, header};
    use axum::response::IntoResponse;
    use axum::routing::{get, post};
    use axum::{Json, Router};
    use catraca_axum::Rejection;
    type App = State<Arc<Lookups>>;
    type Who = Extension<Caller>;

    let create = async |State(app): App, who: Who, body: Bytes| {
        let response = match app.create(&who, &body).await? {
            (created, Some(url)) => {
                let headers = [(header::LOCATION, url)];
                (StatusCode::CREATED, headers, Json(created)).into_response()
            }
            (joined, None) => Json(joined).into_response(),
        };
        Ok::<_, Rejection>(response)
    };
    let status = async |app: App, who: Who, Path(id): Path<String>| {
        app.status(&who, &id).map(Json).map_err(Rejection::from)
    };
    let fipe = async |app: App, who: Who| app.fipe(&who).map(Json).map_err(Rejection::from);
    let balance = async |app: App, who: Who| Json(app.wallets.balance(&who));
    let set_balance = async |app: App, who: Who, body: Bytes| {
        app.wallets
            .set(&who, &body)
            .map(Json)
            .map_err(Rejection::from)
    };
    let nothing = async || Rejection::from(not_found());

    Router::new()
        .route("/v1/consultas", post(create))
        .route("/v1/consultas/{id}", get(status))
        .route("/v1/fipe", post(fipe))
        .route("/v1/fipe/tabela", post(fipe))
        .route("/v1/saldo", get(balance).put(set_balance))
        .fallback(nothing)
        .method_not_allowed_fallback(nothing)
        .layer(axum::middleware::from_fn(axum_delay))
        .with_state(lookups)
}

/// The same routes under actix.
pub fn actix_routes(lookups: Arc<Lookups>, config: &mut actix_web::web::ServiceConfig) {
    use actix_web::HttpResponse;
    use actix_web::web::{Bytes, Data, Json, Path, ReqData, get, post, put, to};
    use catraca_actix::Rejection;
    type App = Data<Lookups>;
    type Who = ReqData<Caller>;

    let create = async |app: App, who: Who, body: Bytes| {
        let response = match app.into_inner().create(&who, &body).await? {
            (created, Some(url)) => HttpResponse::Created()
                .insert_header(("location", url))
                .json(created),
            (joined, None) => HttpResponse::Ok().json(joined),
        };
        Ok::<_, Rejection>(response)
    };
    let status = async |app: App, who: Who, id: Path<String>| {
        app.status(&who, &id).map(Json).map_err(Rejection::from)
    };
    let fipe = async |app: App, who: Who| app.fipe(&who).map(Json).map_err(Rejection::from);
    let balance = async |app: App, who: Who| Json(app.wallets.balance(&who));
    let set_balance = async |app: App, who: Who, body: Bytes| {
        app.wallets
            .set(&who, &body)
            .map(Json)
            .map_err(Rejection::from)
    };

    config
        .app_data(Data::from(lookups))
        .route("/v1/consultas", post().to(create))
        .route("/v1/consultas/{id}", get().to(status))
        .route("/v1/fipe", post().to(fipe))
        .route("/v1/fipe/tabela", post().to(fipe))
        .route("/v1/saldo", get().to(balance))
        .route("/v1/saldo", put().to(set_balance))
        .default_service(to(async || {
            Err::<HttpResponse, Rejection>(not_found().into())
        }));
}
