-- Without an owner, the entries of all namespaces count: no index finds those of one.
SELECT json_object('position', position, 'at', at) FROM catraca_journal
WHERE {owner} AND (:owner IS NULL OR namespace = :namespace)
ORDER BY position DESC LIMIT 1 OFFSET :later
