SELECT key, value FROM catraca_books WHERE expires_at < 8000000000000000 AND expires_at <= ?1 ORDER BY expires_at LIMIT ?2
