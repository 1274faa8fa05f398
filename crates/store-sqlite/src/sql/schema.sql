CREATE TABLE catraca_version (version INTEGER NOT NULL);
INSERT INTO catraca_version VALUES (1);

-- With a rowid, so that the records of one batch share pages, and only the narrow index is written at random places.
CREATE TABLE catraca_cells (
    key BLOB NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL, -- microseconds since the Unix epoch
    value BLOB NOT NULL -- last, so that a sweep need not read past it
);
