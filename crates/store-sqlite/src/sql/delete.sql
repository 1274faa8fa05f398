DELETE FROM {table} WHERE rowid = ?1
