SET LOCAL statement_timeout = {timeout};
SELECT jsonb_set(to_jsonb(entry), ARRAY['at'], to_jsonb((extract(epoch FROM at) * 1000000)::bigint))::text
FROM (
    SELECT * FROM {journal}
    WHERE namespace = {namespace} AND position > {after} AND position <= {last} AND {owner} AND subject @> {subject}::jsonb
    ORDER BY position LIMIT {limit}
) AS entry
ORDER BY position
