-- A RemoteTask, while the task drives one that may still run.
ALTER TABLE tasks ADD COLUMN remote BLOB;

-- What a job needs even if its subject has been purged. For `CancelRemote`, a RemoteTask.
ALTER TABLE jobs ADD COLUMN detail BLOB;

-- A conversation's tasks in the order of their creation. The WHERE keeps other statements from choosing it.
CREATE INDEX tasks_in_order ON tasks (agent, caller, context_id, id) WHERE length(context_id) > 0;
