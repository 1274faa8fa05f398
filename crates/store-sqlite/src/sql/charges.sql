SELECT json_object(
    'values', json_array({groups}), 'calls', sum(kind = 'charge'),
    'micros', json_array(sum(micros / 1000000), sum(micros % 1000000))
)
FROM (
    SELECT {columns}, kind, micros FROM catraca_journal
    WHERE namespace = :namespace AND balance = :balance AND kind IN ('charge', 'refund') AND at >= :from AND at < :to
        AND position >= :first AND position < :end AND {owner} AND {subject}
)
GROUP BY {groups} HAVING max(micros <> 0)
ORDER BY total(micros), {groups} LIMIT :limit
