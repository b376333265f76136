-- The same names as on PostgreSQL, where they keep the servers of schema 1 out.
ALTER TABLE tasks RENAME COLUMN version TO revision;
DROP TABLE upkeep;
-- One row. `purges` lets only one of two racing purges count, and `probe` is written to see whether writes work.
CREATE TABLE maintenance (id BIGINT PRIMARY KEY, purges BIGINT NOT NULL, probe BLOB);
INSERT INTO maintenance VALUES (1, 0, NULL);

-- The server that runs the task's turn, or ran its last one. It is only shown to operators.
ALTER TABLE tasks ADD COLUMN replica TEXT;
