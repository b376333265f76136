-- Logical replication refuses to update a table that has no primary key.
ALTER TABLE a2ad_schema ADD PRIMARY KEY (version);

-- A server of schema 1 would drop the parts of a head that it does not know. These two new names make
-- its writes, purges and probes fail, should one come back from a pause after the upgrade.
ALTER TABLE tasks RENAME COLUMN version TO revision;
DROP TABLE upkeep;
-- One row. `purges` lets only one of two racing purges count, and `probe` is written to see whether writes work.
CREATE TABLE maintenance (only_row BIGINT PRIMARY KEY, purges BIGINT NOT NULL, probe BYTEA);
INSERT INTO maintenance VALUES (1, 0, NULL);

-- The server that runs the task's turn, or ran its last one. It is only shown to operators.
ALTER TABLE tasks ADD COLUMN replica TEXT;

-- A context that has a memo, a folder or a line. The row goes with the context's last task.
CREATE TABLE contexts (
    digest   BYTEA PRIMARY KEY,
    revision BIGINT NOT NULL DEFAULT 0, -- a stale write of `line` sets this to NULL, and so fails
    line     BYTEA NOT NULL DEFAULT '', -- the ids of the tasks that have a turn or want one, in order
    home     BIGINT, -- the replica whose worker had the last turn
    memo     BYTEA NOT NULL DEFAULT ''
);

-- Callers take turns in the queue.
DROP INDEX tasks_queued;
CREATE INDEX tasks_queued ON tasks (agent, caller, queued_at, id) WHERE queued_at IS NOT NULL;

-- Compressing a large result takes seconds, and the other large writes would wait for it.
ALTER TABLE segments ALTER COLUMN events SET STORAGE EXTERNAL;

-- A log up to `end_at`, without its superseded events. Older segments may be gone.
CREATE TABLE checkpoints (
    task_id BYTEA PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    end_at  BIGINT NOT NULL,
    events  BYTEA NOT NULL
);
ALTER TABLE checkpoints ALTER COLUMN events SET STORAGE EXTERNAL;

-- Where this is set, the segment starts there, and its events are in `pieces`. Only SQLite has a use for it.
ALTER TABLE segments ADD COLUMN pieces_from BIGINT;
CREATE TABLE pieces (
    task_id BYTEA NOT NULL REFERENCES tasks ON DELETE CASCADE,
    end_at  BIGINT NOT NULL,
    events  BYTEA NOT NULL,
    PRIMARY KEY (task_id, end_at)
);
