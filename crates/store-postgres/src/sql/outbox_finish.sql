WITH attempt AS (
    SELECT * FROM json_to_recordset({attempts}::json) AS attempt (id text, retry_after_micros bigint)
), deleted AS (
    DELETE FROM {outbox} WHERE namespace = {namespace} AND id IN (SELECT id FROM attempt WHERE retry_after_micros IS NULL)
)
UPDATE {outbox} AS event SET due_at = {now} + retry_after_micros
FROM attempt WHERE namespace = {namespace} AND event.id = attempt.id AND retry_after_micros IS NOT NULL
