BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '{lock_timeout}';
SET LOCAL idle_in_transaction_session_timeout = '1s';
SET LOCAL enable_seqscan = off;
