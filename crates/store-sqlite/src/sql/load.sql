SELECT value FROM catraca_cells WHERE key = ?1
