WITH step AS (
    SELECT key, expires_at FROM {cells} WHERE key > '{cursor}' ORDER BY key LIMIT {rows}
), expired AS (
    SELECT key FROM {cells}
    WHERE key = ANY (ARRAY(SELECT key FROM step WHERE expires_at <= (SELECT {now}))) AND expires_at <= (SELECT {now})
    FOR UPDATE SKIP LOCKED
), deleted AS (
    DELETE FROM {cells} WHERE key = ANY (ARRAY(SELECT key FROM expired)) RETURNING 1
)
SELECT count(*), (SELECT count(*) FROM deleted), (SELECT key::text FROM step ORDER BY step.key DESC LIMIT 1) FROM step;
