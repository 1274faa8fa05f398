SET LOCAL statement_timeout = '5s';
SET LOCAL lock_timeout = '100ms';
WITH ahead AS (
    SELECT key, expires_at <= (SELECT {now}) AS has_expired, coalesce(pg_column_size(value), 0) AS size
    FROM {cells} WHERE key > '{cursor}' ORDER BY key LIMIT {rows}
), summed AS (
    SELECT *, sum(size) FILTER (WHERE has_expired)
        OVER (ORDER BY key ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS size_before
    FROM ahead
), step AS (
    SELECT * FROM summed WHERE coalesce(size_before, 0) < {bytes}
), expired AS (
    SELECT key FROM {cells}
    WHERE key = ANY (ARRAY(SELECT key FROM step WHERE has_expired)) AND expires_at <= (SELECT {now})
    FOR UPDATE SKIP LOCKED
), deleted AS (
    DELETE FROM {cells} WHERE key = ANY (ARRAY(SELECT key FROM expired)) RETURNING 1
)
SELECT count(*) AS seen,
    (SELECT count(*) FROM deleted) AS deleted,
    coalesce(sum(size) FILTER (WHERE has_expired), 0) AS deleted_bytes,
    (SELECT key::text FROM step ORDER BY step.key DESC LIMIT 1) AS last
FROM step;
