-- A RemoteTask, while the task drives one that may still run.
ALTER TABLE tasks ADD COLUMN remote BLOB;

-- What a job needs even if its subject has been purged. For `CancelRemote`, a RemoteTask.
ALTER TABLE jobs ADD COLUMN detail BLOB;
