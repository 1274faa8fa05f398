SET LOCAL statement_timeout = '30s';
SELECT key::text,
    CASE WHEN octet_length(value) < 16384 THEN
        CASE WHEN substr(value, 1, {length}) = decode('{prefix}', 'hex') THEN encode(value, 'hex') END
    END AS value
FROM (SELECT key, value FROM {cells} WHERE key > '{after}' ORDER BY key LIMIT {rows}) AS step
ORDER BY step.key;
