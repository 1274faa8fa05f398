UPDATE catraca_outbox SET attempts = attempts + 1, due_at = ?2 + ?3
WHERE rowid IN (SELECT rowid FROM catraca_outbox WHERE namespace = ?1 AND due_at <= ?2 ORDER BY due_at, rowid LIMIT ?4)
RETURNING json_object('id', id, 'created_at', created_at, 'attempts', attempts, 'body', body)
