SELECT json_object(
    'position', position, 'revision', revision, 'id', id, 'sha256', sha256, 'previous_sha256', previous_sha256,
    'previous_until', previous_until, 'name', name, 'prefix', prefix, 'hint', hint, 'caller', json(caller),
    'created_at', created_at, 'expires_at', expires_at, 'revoked_at', revoked_at
)
FROM catraca_api_keys WHERE {condition} LIMIT {limit}
