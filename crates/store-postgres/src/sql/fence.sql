-- If this process freezes from here on, the server frees the record for a takeover.
SET LOCAL idle_in_transaction_session_timeout = '2s';
-- A sequential scan would make all serializable transactions that complete a key conflict.
SET LOCAL enable_seqscan = off;
