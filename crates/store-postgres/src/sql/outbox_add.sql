WITH subscribed AS ({subscribed}), expired AS (
    DELETE FROM {outbox} WHERE namespace = {namespace} AND due_at < (SELECT {now}) - {retention}
)
INSERT INTO {outbox} (namespace, id, created_at, due_at, body)
SELECT namespace, id, created_at, {now}, body
FROM subscribed, json_to_recordset({events}::json) AS event (id text, created_at timestamptz, body text)
ON CONFLICT DO NOTHING
