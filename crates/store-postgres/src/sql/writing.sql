-- Positions commit out of order. So each writer shares this lock from before it takes one until its commit.
SET LOCAL lock_timeout = 0;
SELECT FROM pg_advisory_xact_lock_shared({lock});
