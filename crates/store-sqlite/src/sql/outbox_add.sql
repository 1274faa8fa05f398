INSERT OR IGNORE INTO catraca_outbox (namespace, id, created_at, due_at, body)
SELECT namespace, value ->> 'id', value ->> 'created_at', ?3, value ->> 'body'
FROM catraca_outbox_cursors, json_each(?2) WHERE namespace = ?1
