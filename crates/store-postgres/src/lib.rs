//! Catraca's rate limits and idempotency keys on Postgres
