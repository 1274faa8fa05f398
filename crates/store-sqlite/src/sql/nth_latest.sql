SELECT json_object('position', position, 'at', at) FROM catraca_journal WHERE {owner} ORDER BY position DESC LIMIT 1 OFFSET :later
