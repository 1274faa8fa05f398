//! Callers who try either gateway, hang up, and retry what has a key.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::sleep;
use xtask::Service;

const TRIES: usize = 8;

/// How one try ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Whole,
    HungUp,
    Held,
    Failed,
}

pub struct Callers {
    client: reqwest::Client,
    urls: Vec<String>,
    /// A permit for each call that may begin, so that they spread over the faults.
    allowance: Semaphore,
    made: Mutex<usize>,
}

impl Callers {
    pub fn new(gateways: &[Service]) -> Result<Self> {
        Ok(Self {
            client: reqwest::Client::builder().no_proxy().build()?,
            urls: gateways.iter().map(|it| it.url.clone()).collect(),
            allowance: Semaphore::new(0),
            made: Mutex::new(0),
        })
    }

    /// Returns once `count` calls in all have begun.
    pub async fn allow_up_to(&self, count: usize) {
        self.allowance.add_permits(count - *self.made.lock().await);
        while *self.made.lock().await < count {
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn stop(&self) {
        self.allowance.close();
    }

    /// Returns each try, with the number of its call.
    pub async fn call(self: Arc<Self>, mut random: Rng) -> Vec<(usize, Answer)> {
        let mut answers = Vec::new();
        while let Ok(permit) = self.allowance.acquire().await {
            permit.forget();
            let call = self.next_call().await;
            for _ in 0..TRIES {
                let answer = self.try_once(call, &mut random).await;
                answers.push((call, answer));
                if !has_key(call) || matches!(answer, Answer::Whole | Answer::Held) {
                    break;
                }
                sleep(Duration::from_millis(random.u64(20..120))).await;
            }
        }
        answers
    }

    async fn next_call(&self) -> usize {
        let mut made = self.made.lock().await;
        *made += 1;
        *made
    }

    async fn try_once(&self, call: usize, random: &mut Rng) -> Answer {
        let url = &self.urls[random.usize(..self.urls.len())];
        let mut request = self.client.post(url).header("x-call", call);
        if has_key(call) {
            request = request.header("idempotency-key", call);
        }
        let is_impatient = random.u8(..4) == 0;
        let patience_ms = if is_impatient {
            random.u64(10..80)
        } else {
            10_000
        };

        let answer = async {
            let response = request
                .timeout(Duration::from_millis(patience_ms))
                .send()
                .await?;
            Ok::<_, reqwest::Error>((response.status(), response.text().await?))
        };
        match answer.await {
            Ok((status, _)) if status.is_success() => Answer::Whole,
            Ok((_, body)) if body.contains("idempotency_outcome_unknown") => Answer::Held,
            Err(error) if error.is_timeout() => Answer::HungUp,
            _ => Answer::Failed,
        }
    }
}

fn has_key(call: usize) -> bool {
    !call.is_multiple_of(4)
}
