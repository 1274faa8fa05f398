UPDATE catraca_cells SET expires_at = ?2, value = ?3 WHERE rowid = ?1
