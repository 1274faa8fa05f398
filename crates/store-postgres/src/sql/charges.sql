SET LOCAL statement_timeout = {timeout};
SELECT json_build_object(
    'owner', owner, 'subject', subject, 'label', coalesce(wanted, jsonb_build_object()), 'calls', count(*),
    'whole', sum(-micros / 1000000), 'millionths', sum(-micros % 1000000)
)::text
FROM (
    SELECT owner, subject, micros, (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(label) WHERE {labels}::jsonb ? key
    ) AS wanted
    FROM {journal}
    WHERE namespace = {namespace} AND balance = {balance} AND kind = 'charge'
        AND at >= 'epoch'::timestamptz + {since} * interval '1 microsecond'
) AS charges
GROUP BY owner, subject, wanted
