SELECT json_build_object('position', position, 'at', at)::text FROM (
    SELECT position, at FROM {journal} WHERE namespace = {namespace} AND {owner} ORDER BY position DESC LIMIT 1 OFFSET {later}
) AS entry
