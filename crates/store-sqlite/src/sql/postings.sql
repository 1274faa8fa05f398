-- ?1: the namespace. ?2: a position. ?3: an owner, or NULL. ?4: what the subject must have. ?5: the most rows.
SELECT json_object(
    'position', position, 'namespace', namespace, 'balance', balance, 'subject', json(subject), 'owner', owner,
    'at', unixepoch(substr(at, 1, 19)) * 1000000 + CAST(substr(at, 21, 6) AS INTEGER),
    'id', id, 'kind', kind, 'micros', micros, 'held_micros', held_micros, 'reason', reason, 'price', price,
    'usage', json(usage), 'estimated', json(CASE estimated WHEN 1 THEN 'true' WHEN 0 THEN 'false' END), 'label', json(label)
)
FROM catraca_journal
WHERE namespace = ?1 AND position > ?2 AND {owner}
    AND NOT EXISTS (SELECT key, value FROM json_each(?4) EXCEPT SELECT key, value FROM json_each(subject))
ORDER BY position LIMIT ?5
