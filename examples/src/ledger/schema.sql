-- Nothing here makes a reference unique, so a second charge would show as a second row.
CREATE TABLE IF NOT EXISTS transfers (id TEXT PRIMARY KEY, owner TEXT NOT NULL, reference TEXT NOT NULL, amount BIGINT NOT NULL);
CREATE INDEX IF NOT EXISTS transfers_by_reference ON transfers (owner, reference);
