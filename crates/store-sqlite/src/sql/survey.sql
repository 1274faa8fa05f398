SELECT count(*), count(*) FILTER (WHERE expires_at <= ?3), max(key)
FROM (SELECT key, expires_at FROM catraca_cells WHERE key > ?1 ORDER BY key LIMIT ?2)
