PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS contacts (owner TEXT, email TEXT, PRIMARY KEY (owner, email));
CREATE TABLE IF NOT EXISTS batches (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    items TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    received_at INTEGER NOT NULL DEFAULT (unixepoch())
);
CREATE INDEX IF NOT EXISTS unfinished_batches ON batches (received_at) WHERE status != 'done';
CREATE TABLE IF NOT EXISTS results (
    batch TEXT REFERENCES batches ON DELETE CASCADE,
    email TEXT,
    status TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    PRIMARY KEY (batch, email)
);
