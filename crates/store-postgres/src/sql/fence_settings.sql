-- This fails if the transaction has ended, and the result would be committed alone.
SAVEPOINT catraca_fence;
RELEASE catraca_fence;
-- The application's deferred triggers run now, while its settings are as it made them.
SET CONSTRAINTS ALL IMMEDIATE;
-- If this process freezes from here on, the server frees the record for a takeover.
SET LOCAL idle_in_transaction_session_timeout = '2s';
-- A sequential scan would make all serializable transactions that complete a key conflict.
SET LOCAL enable_seqscan = off;
-- With these the fenced statement has one text for all keys, and fails if it is run without them.
SET LOCAL catraca.key = '{key}';
SET LOCAL catraca.retention = '{retention}';
SELECT set_config('catraca.now', ({now})::text, true);
