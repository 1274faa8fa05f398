//! Catraca's rate limits and idempotency keys as actix-web middleware
