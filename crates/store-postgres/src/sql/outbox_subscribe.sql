INSERT INTO {cursors}
VALUES ({namespace}, coalesce((
    SELECT position FROM {journal} WHERE namespace = {namespace} AND at < '{since}' ORDER BY position DESC LIMIT 1
), 0), 0)
ON CONFLICT DO NOTHING
