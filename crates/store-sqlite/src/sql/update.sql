UPDATE {table} SET expires_at = ?2, value = ?3 WHERE rowid = ?1
