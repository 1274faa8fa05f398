-- Only an insert can wait, for another insert of its key.
SET LOCAL lock_timeout = '10ms';
WITH guessed AS MATERIALIZED (
    -- Locks each row that is as it was seen. An expired cell is as good as none.
    SELECT *, CASE
        WHEN part IS NULL OR NOT (SELECT {clock_confirms}) THEN 'read'
        WHEN (
            SELECT true FROM {cells} WHERE key = guess.key AND CASE
                WHEN seen IS NULL THEN value IS NULL OR expires_at <= {now}
                ELSE value = decode(seen, 'hex')
            END
            FOR UPDATE SKIP LOCKED
        ) THEN 'locked'
        WHEN seen IS NULL AND (SELECT true FROM {cells} WHERE key = guess.key) IS NULL THEN 'new'
        ELSE 'contended'
    END AS state
    FROM unnest({keys}::uuid[], {parts}::int[], {seen}::text[], {expiries}::bigint[], {values}::text[])
        AS guess (key, part, seen, new_expiry, new_value)
), judged AS MATERIALIZED (
    SELECT key, state, new_expiry, new_value, bool_and(state IN ('locked', 'new')) OVER (PARTITION BY part) AS holds
    FROM guessed
), updated AS (
    -- A cell that its part only reads has no new expiry, and stays as it is.
    INSERT INTO {cells}
    SELECT key, new_expiry, decode(new_value, 'hex') FROM judged WHERE holds AND state = 'locked' AND new_expiry >= 0
    ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value
), inserted AS (
    -- If another transaction has inserted one of these meanwhile, the whole statement fails.
    INSERT INTO {cells}
    SELECT key, coalesce(new_expiry, 0), decode(new_value, 'hex') FROM judged WHERE holds AND state = 'new'
)
SELECT key::text, state = 'contended' AS is_contended, stored.*
FROM judged LEFT JOIN LATERAL (
    SELECT expires_at, octet_length(value) AS size,
        CASE WHEN octet_length(value) <= {largest} THEN encode(value, 'hex') END AS value
    FROM {cells} WHERE key = judged.key LIMIT 1
) AS stored ON true
WHERE NOT holds;
SELECT {server_time};
COMMIT
