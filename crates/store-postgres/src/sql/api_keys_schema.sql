CREATE TABLE {version} (version integer NOT NULL);
INSERT INTO {version} VALUES (1);

CREATE TABLE {keys} (
    position bigint GENERATED ALWAYS AS IDENTITY,
    revision bigint GENERATED ALWAYS AS IDENTITY, -- processes poll for the rows above the last revision that they saw
    namespace text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    sha256 text COLLATE "C" NOT NULL,
    previous_sha256 text COLLATE "C",
    previous_until timestamptz,
    name text,
    prefix text NOT NULL,
    hint text NOT NULL,
    caller jsonb NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    PRIMARY KEY (id, namespace)
);
CREATE INDEX ON {keys} (position);
CREATE INDEX ON {keys} (revision);
CREATE INDEX ON {keys} (sha256);
CREATE INDEX ON {keys} (previous_sha256) WHERE previous_sha256 IS NOT NULL;
CREATE INDEX ON {keys} ((caller ->> 'account'), position);
