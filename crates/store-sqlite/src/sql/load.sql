SELECT rowid, value FROM catraca_cells WHERE key = ?1
