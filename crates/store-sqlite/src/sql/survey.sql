SELECT key, expires_at <= ?3, length(value) FROM catraca_cells WHERE key > ?1 ORDER BY key LIMIT ?2
