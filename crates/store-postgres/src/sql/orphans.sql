-- A statement begins with "/* catraca ", and then has its tag. An idle backend is a pooler's, and may serve others next.
SELECT tag, pg_terminate_backend(pid)
FROM pg_stat_activity, substr(query, 12, 32) AS tag
WHERE tag = ANY ({tags}::text[]) AND state <> 'idle' AND usename = session_user;
