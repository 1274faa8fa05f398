use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use catraca_tower::{Body, Catraca, Policy, Refusal};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout};

use crate::error::GatewayError;
use crate::front::Door;
use crate::identity::check_needs;
use crate::server::accept;
use crate::settings::Settings;
use crate::shared::Shared;
use crate::tasks::Tasks;

/// How long a shutdown takes at most, and the part of that which is kept for settling what it cuts short.
const SHUTDOWN: Duration = Duration::from_secs(30);
const FOR_SETTLING: Duration = Duration::from_secs(2);
const ADMIN_PATIENCE: Duration = Duration::from_secs(30);
const MAX_ADMIN_BODY: usize = 1 << 20;

/// A reverse proxy with a gate in it. Clones share everything. The [front page](crate) runs one.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Shared>);

impl Gateway {
    /// Its gate, to explain, reset, grant and block by.
    pub fn gate(&self) -> &Catraca {
        &self.0.gate
    }

    /// Puts `policy` in force for new requests, with its `[serve]` table.
    ///
    /// # Errors
    ///
    /// It is invalid, or needs more of a caller than the gateway can know. The old one stays in force.
    pub fn set_policy(&self, policy: &Policy) -> Result<(), GatewayError> {
        let settings = Settings::of(policy)?;
        check_needs(&settings, self.0.knows_callers)?;
        self.0.gate.set_policy(policy)?;
        settings.warn_of_unread_units();
        self.0.settings.store(Arc::new(settings));
        Ok(())
    }

    /// Serves callers until `stop` ends. Then it accepts no more, and lets calls finish and settle for up to
    /// 30 seconds. Returns how many connections and calls had not.
    pub async fn serve(&self, listener: TcpListener, stop: impl Future<Output = ()>) -> usize {
        let open = |peer| {
            let door = Door::new(self.0.clone(), peer);
            let patience = self.0.settings.load().outline.body_timeout();
            (move |request| door.answer(request), patience)
        };
        tokio::select! {
            _ = accept(listener, &self.0.tasks, open) => {}
            () = stop => {}
        }

        let deadline = Instant::now() + SHUTDOWN;
        let cut_short = self.0.tasks.shut_down(SHUTDOWN - FOR_SETTLING).await;
        cut_short + self.0.gate.drain(deadline - Instant::now()).await
    }

    /// Serves an admin port under the same bounds, until this future is dropped. `answer` gets each request
    /// with its whole body, of up to 1 MiB.
    pub async fn serve_admin<F>(
        listener: TcpListener,
        answer: impl Fn(Request<Vec<u8>>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Response<Vec<u8>>> + Send,
    {
        let handler = move |request: Request<Incoming>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let response =
                    match timeout(ADMIN_PATIENCE, Limited::new(body, MAX_ADMIN_BODY).collect())
                        .await
                    {
                        Ok(Ok(body)) => {
                            answer(Request::from_parts(head, body.to_bytes().into())).await
                        }
                        _ => Refusal::new(
                            400,
                            "invalid_request",
                            "the body is above 1 MiB, or has not come",
                        )
                        .to_problem(),
                    };
                response.map(|body| Body::from(Bytes::from(body)))
            }
        };
        let open = move |_| (handler.clone(), ADMIN_PATIENCE);
        accept(listener, &Tasks::default(), open).await;
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").finish_non_exhaustive()
    }
}
