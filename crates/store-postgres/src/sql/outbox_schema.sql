CREATE TABLE {version} (version integer NOT NULL);
INSERT INTO {version} VALUES (1);

-- A namespace has a row once a gateway with a webhook URL has run.
CREATE TABLE {cursors} (
    namespace text COLLATE "C" PRIMARY KEY,
    position bigint NOT NULL, -- the journal has been turned into events up to here
    moved_at bigint NOT NULL -- in microseconds since 1970, as due_at is
);

CREATE TABLE {outbox} (
    namespace text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    due_at bigint NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    body text NOT NULL,
    PRIMARY KEY (namespace, id)
);
CREATE INDEX ON {outbox} (namespace, due_at);
