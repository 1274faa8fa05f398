DELETE FROM catraca_cells WHERE key > ?1 AND key <= ?2 AND expires_at <= ?3
