-- If this process freezes while it holds the locks, the server frees them.
SET LOCAL idle_in_transaction_session_timeout = '1s';
-- Those who wait for a row get it in no order, and some would never. This lock is given in the order of arrival.
SET LOCAL lock_timeout = 0;
SELECT FROM pg_advisory_xact_lock({turn});
SET LOCAL lock_timeout = '100ms';
-- FOR UPDATE locks nothing where there is no row. Rows that exist are left out, since even DO NOTHING waits for
-- whoever is changing them.
INSERT INTO {cells} (key, expires_at)
SELECT wanted, 0 FROM unnest({keys}::uuid[]) AS wanted
WHERE (SELECT true FROM {cells} WHERE key = wanted) IS NULL
ON CONFLICT DO NOTHING;
