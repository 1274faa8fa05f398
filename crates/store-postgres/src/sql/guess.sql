-- $1 to $5: for each cell its key, its part, its value as last seen, and its new expiry and value.
-- $6: the time of the decision. $7 and $8: between which the server's clock must be. $9: the largest cell to return.
-- $10: the parts' postings, if the cells are the books'.
-- Writes each part whose cells are all as they were seen, and returns the cells of the other parts.
PREPARE {name} (uuid[], int[], text[], bigint[], text[], bigint, bigint, bigint, int, text) AS
WITH guessed AS MATERIALIZED (
    -- Locks each row that is as it was seen.
    SELECT *, CASE
        WHEN part IS NULL OR NOT (SELECT {server_time} BETWEEN $7 AND $8) THEN 'read'
        WHEN (
            SELECT true FROM {cells} WHERE key = guess.key AND CASE
                WHEN seen IS NULL THEN {is_absent}
                ELSE value = decode(seen, 'hex')
            END
            FOR UPDATE SKIP LOCKED
        ) THEN 'locked'
        WHEN seen IS NULL AND (SELECT true FROM {cells} WHERE key = guess.key) IS NULL THEN 'new'
        ELSE 'contended'
    END AS state
    FROM unnest($1, $2, $3, $4, $5) AS guess (key, part, seen, new_expiry, new_value)
), judged AS MATERIALIZED (
    SELECT key, part, state, new_expiry, new_value, bool_and(state IN ('locked', 'new')) OVER (PARTITION BY part) AS holds
    FROM guessed
), updated AS (
    -- A cell that its part only reads has no new expiry, and stays as it is.
    INSERT INTO {cells}
    SELECT key, new_expiry, decode(new_value, 'hex') FROM judged WHERE holds AND state = 'locked' AND {is_updated}
    ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value
), inserted AS (
    -- If another transaction has inserted one of these meanwhile, the whole statement fails.
    INSERT INTO {cells}
    SELECT key, coalesce(new_expiry, 0), decode(new_value, 'hex') FROM judged WHERE holds AND state = 'new'
)
{more}
SELECT key::text, state = 'contended' AS is_contended, stored.*
FROM judged LEFT JOIN LATERAL (
    SELECT expires_at, octet_length(value) AS size,
        CASE WHEN octet_length(value) <= $9 THEN encode(value, 'hex') END AS value
    FROM {cells} WHERE key = judged.key LIMIT 1
) AS stored ON true
WHERE NOT holds
