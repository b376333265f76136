-- The same names as on PostgreSQL, where they keep the servers of schema 1 out.
ALTER TABLE tasks RENAME COLUMN version TO revision;
DROP TABLE upkeep;
-- One row. `purges` lets only one of two racing purges count, and `probe` is written to see whether writes work.
CREATE TABLE maintenance (only_row BIGINT PRIMARY KEY, purges BIGINT NOT NULL, probe BLOB);
INSERT INTO maintenance VALUES (1, 0, NULL);

-- The server that runs the task's turn, or ran its last one. It is only shown to operators.
ALTER TABLE tasks ADD COLUMN replica TEXT;

-- A context that has a memo, a folder or a line. The row goes with the context's last task.
CREATE TABLE contexts (
    digest   BLOB PRIMARY KEY,
    revision BIGINT NOT NULL DEFAULT 0, -- a stale write of `line` sets this to NULL, and so fails
    line     BLOB NOT NULL DEFAULT x'', -- the ids of the tasks that have a turn or want one, in order
    home     BIGINT, -- the replica whose worker had the last turn
    memo     BLOB NOT NULL DEFAULT x''
);

-- Callers take turns in the queue.
DROP INDEX tasks_queued;
CREATE INDEX tasks_queued ON tasks (agent, caller, queued_at, id) WHERE queued_at IS NOT NULL;

-- A log up to `end_at`, without its superseded events. Older segments may be gone.
CREATE TABLE checkpoints (
    task_id BLOB PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    end_at  BIGINT NOT NULL,
    events  BLOB NOT NULL
);

-- Where this is set, the segment starts there, and its events are in `pieces`.
ALTER TABLE segments ADD COLUMN pieces_from BIGINT;
CREATE TABLE pieces (
    task_id BLOB NOT NULL REFERENCES tasks ON DELETE CASCADE,
    end_at  BIGINT NOT NULL,
    events  BLOB NOT NULL,
    PRIMARY KEY (task_id, end_at)
);
