//! Catraca's rate limits and idempotency keys in a SQLite file
