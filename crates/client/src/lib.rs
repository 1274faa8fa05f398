//! A client for rate-limited APIs: it waits as long as the server asks, paces its requests, and
//! retries with the same idempotency key. It works against any API that follows the usual
//! conventions.
//!
//! ```no_run
//! # #[cfg(not(feature = "reqwest-0_13"))] fn main() {}
//! # #[cfg(feature = "reqwest-0_13")]
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     use catraca_client::{Courier, Delivery};
//!
//!     let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(Courier::new()).build();
//!     let response = client.post("https://api.example.com/charges").header("idempotency-key", "order-7").send().await?;
//!     let replayed = response.extensions().get::<Delivery>().is_some_and(Delivery::is_replay);
//!     println!("{}, replayed: {replayed}", response.status());
//!     Ok(())
//! }
//! ```
//!
//! The feature `reqwest-0_13`, on by default, adds that middleware. Without it, [`Retries`] offers
//! the same retry decision as a pure function over `http` types.

#[cfg(feature = "reqwest-0_13")]
mod courier;
#[cfg(feature = "reqwest-0_13")]
mod pauses;
mod retries;
mod retry_hint;

pub use catraca::{Limiter, Quota};
#[cfg(feature = "reqwest-0_13")]
pub use courier::{Courier, Delivery, Undelivered};
pub use retries::{Attempt, GaveUp, Outcome, Retries};
