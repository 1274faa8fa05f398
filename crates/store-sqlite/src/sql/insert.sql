INSERT INTO catraca_cells (key, expires_at, value) VALUES (?1, ?2, ?3)
