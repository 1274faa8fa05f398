//! Catraca's rate limits and idempotency keys as an axum layer
