-- Servers of schema 3 may still run. They drop what they do not know from a head, take an event of a new kind for damage,
-- and never read a job of a new kind. So all that is new here stands in columns and tables of its own, which they leave alone.

-- A RemoteTask, while the task drives one that may still run.
ALTER TABLE tasks ADD COLUMN remote BYTEA;

-- What a job needs even if its subject has been purged. For `CancelRemote`, a RemoteTask.
ALTER TABLE jobs ADD COLUMN detail BYTEA;

-- A server moves `remote` into a job as it ends a task. An older one, whose timers end any agent's tasks, leaves it
-- where it is, so the database makes that job. Its kind, 4, is `CancelRemote`.
CREATE OR REPLACE FUNCTION cancel_remote_task() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO jobs (kind, id, subject, detail) VALUES (4, (random() * 9e18)::bigint, NEW.id, NEW.remote);
    RETURN NULL;
END
$$;
CREATE TRIGGER cancel_remote_task AFTER UPDATE ON tasks FOR EACH ROW
    WHEN (NEW.remote IS NOT NULL AND NEW.ended_at IS NOT NULL AND OLD.ended_at IS NULL)
    EXECUTE FUNCTION cancel_remote_task();

-- A conversation's tasks in the order of their creation. The WHERE keeps other statements from choosing it.
CREATE INDEX tasks_in_order ON tasks (agent, caller, context_id, id) WHERE length(context_id) > 0;

-- Where the content of artifacts lies in `events`, if that is much shorter than they are. A range is read by it.
ALTER TABLE segments ADD COLUMN skeleton BYTEA;
ALTER TABLE checkpoints ADD COLUMN skeleton BYTEA;
-- The `end_at` that the skeleton was made for. An older server replaces a checkpoint and leaves its skeleton.
ALTER TABLE checkpoints ADD COLUMN skeleton_at BIGINT;

-- A checkpoint's events go on in the `pieces` between these positions, which are not above 0. Only SQLite has a use for them.
ALTER TABLE checkpoints ADD COLUMN pieces_from BIGINT;
ALTER TABLE checkpoints ADD COLUMN pieces_to BIGINT;
