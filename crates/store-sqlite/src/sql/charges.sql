-- ?1: the namespace. ?2: the balance. ?3: the earliest time. ?4: the attributes of the label that count.
SELECT json_object(
    'owner', owner, 'subject', json(subject), 'label', json(wanted), 'calls', count(*),
    'whole', sum(-micros / 1000000), 'millionths', sum(-micros % 1000000)
)
FROM (
    SELECT owner, subject, micros, (
        SELECT json_group_object(key, value) FROM json_each(label) WHERE key IN (SELECT value FROM json_each(?4))
    ) AS wanted
    FROM catraca_journal
    WHERE namespace = ?1 AND balance = ?2 AND kind = 'charge'
        AND at >= strftime('%Y-%m-%dT%H:%M:%S', ?3 / 1000000, 'unixepoch') || printf('.%06dZ', ?3 % 1000000)
)
GROUP BY owner, wanted
