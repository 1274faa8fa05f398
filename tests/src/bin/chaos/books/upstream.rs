//! The API behind the gateways. It knows which calls really ran.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use parking_lot::Mutex;

type Successes = Arc<Mutex<BTreeSet<usize>>>;

pub struct Upstream {
    pub url: String,
    successes: Successes,
}

pub fn tokens_of(call: usize) -> i128 {
    100 + call as i128 % 400
}

impl Upstream {
    pub async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let successes = Successes::default();
        let app = Router::new().fallback(answer).with_state(successes.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(Self { url, successes })
    }

    pub fn successes(&self) -> BTreeSet<usize> {
        self.successes.lock().clone()
    }
}

async fn answer(State(successes): State<Successes>, headers: HeaderMap) -> impl IntoResponse {
    let call = headers["x-call"]
        .to_str()
        .ok()
        .and_then(|it| it.parse().ok());
    let call: usize = call.expect("each call has a number");
    let mut status = StatusCode::UNPROCESSABLE_ENTITY;
    if !call.is_multiple_of(13) {
        status = StatusCode::OK;
        successes.lock().insert(call);
    }
    tokio::time::sleep(Duration::from_millis(call as u64 % 60)).await;
    (status, [("x-tokens", tokens_of(call).to_string())])
}
