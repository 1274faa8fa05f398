CREATE TABLE catraca_api_keys_version (version INTEGER NOT NULL);
INSERT INTO catraca_api_keys_version VALUES (1);

CREATE TABLE catraca_api_keys (
    position INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL, -- processes poll for the rows above the last revision that they saw
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    previous_sha256 TEXT,
    previous_until TEXT, -- RFC 3339, as the other times are
    name TEXT,
    prefix TEXT NOT NULL,
    hint TEXT NOT NULL,
    caller TEXT NOT NULL, -- JSON
    created_at TEXT NOT NULL,
    expires_at TEXT,
    revoked_at TEXT,
    UNIQUE (id, namespace)
);
CREATE INDEX catraca_api_keys_revision ON catraca_api_keys (namespace, revision);
CREATE INDEX catraca_api_keys_sha256 ON catraca_api_keys (sha256);
CREATE INDEX catraca_api_keys_previous ON catraca_api_keys (previous_sha256) WHERE previous_sha256 IS NOT NULL;
CREATE INDEX catraca_api_keys_account ON catraca_api_keys (caller ->> 'account');
