-- It waits for the writers that have taken a position, so none up to the last can still appear.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = '1s';
SELECT FROM pg_advisory_xact_lock({lock});
SELECT coalesce(max(position), 0) FROM {journal} WHERE namespace = {namespace};
COMMIT
