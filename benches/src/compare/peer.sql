CREATE TABLE limits (key TEXT PRIMARY KEY, paid_at BIGINT NOT NULL) {options};
CREATE TABLE keys (key TEXT PRIMARY KEY, response BYTEA, expires_at BIGINT NOT NULL) {options};
