INSERT INTO catraca_api_keys (
    revision, namespace, id, sha256, previous_sha256, previous_until, name, prefix, hint, caller, created_at, expires_at, revoked_at
) VALUES (
    (SELECT coalesce(max(revision), 0) + 1 FROM catraca_api_keys WHERE namespace = ?1), ?1, ?2 ->> 'id', ?2 ->> 'sha256',
    ?2 ->> 'previous_sha256', ?2 ->> 'previous_until', ?2 ->> 'name', ?2 ->> 'prefix', ?2 ->> 'hint', ?2 -> 'caller',
    ?2 ->> 'created_at', ?2 ->> 'expires_at', ?2 ->> 'revoked_at'
)
ON CONFLICT (id, namespace) DO UPDATE SET
    revision = excluded.revision, sha256 = excluded.sha256, previous_sha256 = excluded.previous_sha256,
    previous_until = excluded.previous_until, hint = excluded.hint, caller = excluded.caller, revoked_at = excluded.revoked_at
WHERE revision = ?2 ->> 'revision'
