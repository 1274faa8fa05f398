UPDATE {outbox} AS event SET attempts = attempts + 1, due_at = {now} + {lease}
WHERE namespace = {namespace} AND id = ANY (ARRAY(
    SELECT id FROM {outbox} WHERE namespace = {namespace} AND due_at <= (SELECT {now})
    ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED
))
RETURNING to_json(event)::text
