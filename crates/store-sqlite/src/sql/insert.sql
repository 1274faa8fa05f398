INSERT INTO {table} (key, expires_at, value) VALUES (?1, ?2, ?3)
