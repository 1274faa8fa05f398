CREATE TABLE catraca_version (version INTEGER NOT NULL);
INSERT INTO catraca_version VALUES (1);

CREATE TABLE catraca_cells (
    key BLOB PRIMARY KEY,
    value BLOB NOT NULL,
    expires_at INTEGER NOT NULL -- microseconds since the Unix epoch
) WITHOUT ROWID;
