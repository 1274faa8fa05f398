DELETE FROM catraca_cells WHERE rowid = ?1
