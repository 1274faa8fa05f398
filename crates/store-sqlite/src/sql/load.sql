-- The length of a blob is known without reading it.
SELECT rowid, length(value), CASE WHEN length(value) <= ?2 THEN value END FROM {table} WHERE key = ?1
