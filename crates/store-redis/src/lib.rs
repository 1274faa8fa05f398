//! Catraca's rate limits and idempotency keys on Redis, Redis Cluster or Valkey
