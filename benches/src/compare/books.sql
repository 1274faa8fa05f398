CREATE TABLE accounts (key text PRIMARY KEY, balance bigint NOT NULL, held bigint NOT NULL) {options};
CREATE TABLE holds (id text PRIMARY KEY, account text NOT NULL, amount bigint NOT NULL, expires_at bigint NOT NULL) {options};
CREATE TABLE journal (
    position {serial} PRIMARY KEY, at bigint NOT NULL, account text NOT NULL, id text NOT NULL, amount bigint NOT NULL, usage text
);
CREATE INDEX journal_by_account ON journal (account, position);
