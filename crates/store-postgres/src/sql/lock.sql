BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '{lock_timeout}';
SET LOCAL idle_in_transaction_session_timeout = '1s';
SET LOCAL enable_seqscan = off;

-- FOR UPDATE locks nothing where there is no row. Rows that exist are left out, since even DO NOTHING waits for
-- whoever is changing them.
INSERT INTO {cells} (key, expires_at)
SELECT wanted, 0 FROM unnest('{keys}'::uuid[]) AS wanted
WHERE (SELECT true FROM {cells} WHERE key = wanted) IS NULL
ON CONFLICT DO NOTHING;

SELECT key::text, encode(value, 'hex'), true FROM {cells} AS cells
WHERE key = ANY ('{keys}'::uuid[]) ORDER BY cells.key FOR UPDATE {skip_locked};
