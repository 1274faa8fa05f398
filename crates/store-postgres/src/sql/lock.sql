-- If this process freezes while it holds the locks, the server frees them.
SET LOCAL idle_in_transaction_session_timeout = '1s';
-- Those who wait for a row get it in no order, and some would never. This lock is given in the order of arrival.
SET LOCAL lock_timeout = 0;
SELECT FROM pg_advisory_xact_lock({turn});
SET LOCAL lock_timeout = '100ms';
