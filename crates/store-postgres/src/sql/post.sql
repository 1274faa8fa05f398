INSERT INTO {journal} (namespace, at, balance, subject, owner, id, kind, micros, held_micros, reason, price, usage, estimated, label)
SELECT namespace, 'epoch'::timestamptz + at * interval '1 microsecond', balance, subject, owner, id, kind, micros,
    held_micros, reason, price, usage, estimated, label
FROM json_to_recordset(convert_from(decode({postings}, 'hex'), 'UTF8')::json) AS posting (
    part int, namespace text, at bigint, balance text, subject jsonb, owner uuid, id text, kind text, micros bigint,
    held_micros bigint, reason text, price text, usage jsonb, estimated boolean, label jsonb
)
