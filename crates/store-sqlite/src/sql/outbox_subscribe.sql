INSERT OR IGNORE INTO catraca_outbox_cursors
VALUES (?1, coalesce((SELECT position FROM catraca_journal WHERE at < ?2 ORDER BY position DESC LIMIT 1), 0), 0)
