SELECT json_build_object(
    'values', json_build_array({groups}), 'calls', count(*) FILTER (WHERE kind = 'charge'),
    'micros', json_build_array(0, sum(micros))
)::text
FROM (
    SELECT {columns}, kind, micros FROM {journal}
    WHERE namespace = (SELECT {namespace}) AND balance = (SELECT {balance}) AND kind IN ('charge', 'refund') AND at >= '{from}' AND at < '{to}'
        AND position >= {first} AND position < {end} AND {owner} AND subject @> (SELECT {subject}::jsonb)
) AS entries ({groups})
GROUP BY {groups} HAVING bool_or(micros <> 0)
ORDER BY sum(micros), {groups} LIMIT {limit}
