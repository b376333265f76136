-- A RemoteTask, while the task drives one that may still run.
ALTER TABLE tasks ADD COLUMN remote BLOB;

-- What a job needs even if its subject has been purged. For `CancelRemote`, a RemoteTask.
ALTER TABLE jobs ADD COLUMN detail BLOB;

-- A conversation's tasks in the order of their creation. The WHERE keeps other statements from choosing it.
CREATE INDEX tasks_in_order ON tasks (agent, caller, context_id, id) WHERE length(context_id) > 0;

-- Where the content of artifacts lies in `events`, if that is much shorter than they are. A range is read by it.
ALTER TABLE segments ADD COLUMN skeleton BLOB;
ALTER TABLE checkpoints ADD COLUMN skeleton BLOB;
-- The `end_at` that the skeleton was made for.
ALTER TABLE checkpoints ADD COLUMN skeleton_at BIGINT;

-- A checkpoint's events go on in the `pieces` between these positions, which are not above 0.
ALTER TABLE checkpoints ADD COLUMN pieces_from BIGINT;
ALTER TABLE checkpoints ADD COLUMN pieces_to BIGINT;
