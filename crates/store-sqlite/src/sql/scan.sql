-- The length is known without reading the value, so no large response is loaded.
SELECT key, CASE WHEN length(value) < 16384 THEN CASE WHEN substr(value, 1, length(?2)) = ?2 THEN value END END
FROM catraca_cells WHERE key > ?1 ORDER BY key LIMIT ?3
