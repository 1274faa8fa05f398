BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = {statement_timeout};
SET LOCAL enable_seqscan = off;
