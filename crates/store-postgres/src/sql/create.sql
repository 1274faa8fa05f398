-- FOR UPDATE locks nothing where there is no row. Rows that exist are left out, since even DO NOTHING waits for
-- whoever is changing them.
INSERT INTO {cells} (key, expires_at)
SELECT wanted, 0 FROM unnest({keys}::uuid[]) AS wanted
WHERE (SELECT true FROM {cells} WHERE key = wanted) IS NULL
ON CONFLICT DO NOTHING;
