CREATE TABLE catraca_outbox_version (version INTEGER NOT NULL);
INSERT INTO catraca_outbox_version VALUES (1);

-- A namespace has a row once a gateway with a webhook URL has run.
CREATE TABLE catraca_outbox_cursors (
    namespace TEXT NOT NULL PRIMARY KEY,
    position INTEGER NOT NULL, -- the journal has been turned into events up to here
    moved_at INTEGER NOT NULL -- in microseconds since 1970, as due_at is
);

CREATE TABLE catraca_outbox (
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at TEXT NOT NULL, -- RFC 3339, in UTC
    due_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL,
    PRIMARY KEY (namespace, id)
);
CREATE INDEX catraca_outbox_due ON catraca_outbox (namespace, due_at);
