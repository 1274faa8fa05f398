SELECT key::text, encode(value, 'hex'), true FROM {cells} AS cells
WHERE key = ANY ('{keys}'::uuid[]) ORDER BY cells.key FOR UPDATE {skip_locked};
