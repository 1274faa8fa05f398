INSERT INTO catraca_journal (
    namespace, at, balance, subject, owner, id, kind, amount, micros, held_micros, reason, price, usage, estimated, label
) VALUES (
    ?1, strftime('%Y-%m-%dT%H:%M:%S', ?2 / 1000000, 'unixepoch') || printf('.%06dZ', ?2 % 1000000),
    ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15
)
