-- Times are microseconds since the Unix epoch. All columns but `head` and `version` repeat what `head` holds.
CREATE TABLE tasks (
    id         BLOB PRIMARY KEY,
    agent      TEXT NOT NULL,
    caller     TEXT NOT NULL,
    context_id TEXT NOT NULL,
    state      BIGINT NOT NULL, -- a TaskState, or 0 while no client may see the task
    status_at  BIGINT NOT NULL,
    log_len    BIGINT NOT NULL,
    queued_at  BIGINT,
    due_at     BIGINT,
    ended_at   BIGINT,
    held       BIGINT NOT NULL, -- 1 while a server runs its turn or delivers its webhooks
    head       BLOB NOT NULL,
    version    BIGINT NOT NULL  -- a stale write sets this to NULL, and so fails
);
-- Only a statement that repeats the WHERE can use the index, so a planner with stale statistics cannot mix them up.
CREATE INDEX tasks_by_state ON tasks (agent, caller, state, status_at, id) WHERE state + 0 > 0;
CREATE INDEX tasks_by_context ON tasks (agent, caller, context_id, state, status_at, id) WHERE context_id <> '';
CREATE INDEX tasks_queued ON tasks (agent, queued_at, id) WHERE queued_at IS NOT NULL;
CREATE INDEX tasks_due ON tasks (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_ended ON tasks (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX tasks_held ON tasks (id) WHERE held = 1;

-- One row for the events that one commit appended.
CREATE TABLE segments (
    task_id        BLOB NOT NULL REFERENCES tasks ON DELETE CASCADE,
    end_at         BIGINT NOT NULL,
    only_artifacts BIGINT NOT NULL,
    events         BLOB NOT NULL,
    PRIMARY KEY (task_id, end_at)
);

CREATE TABLE receipts (
    digest      BLOB PRIMARY KEY,
    task_id     BLOB NOT NULL REFERENCES tasks ON DELETE CASCADE,
    fingerprint BLOB NOT NULL,
    until       BIGINT NOT NULL
);
CREATE INDEX receipts_by_task ON receipts (task_id);

-- Counts, so that no call has to count rows. State -1 with no agent is a caller's unfinished tasks, or everyone's.
CREATE TABLE tallies (
    span       BIGINT NOT NULL, -- the length of the stretch of `status_at` that begins at `start_at`, or 0 for all time
    context_id TEXT NOT NULL, -- empty for any context
    agent      TEXT NOT NULL,
    caller     TEXT NOT NULL,
    start_at   BIGINT NOT NULL,
    state      BIGINT NOT NULL,
    n          BIGINT NOT NULL,
    PRIMARY KEY (span, context_id, agent, caller, start_at, state)
) WITHOUT ROWID;

-- One row. `purges` lets only one of two racing purges count, and `probe` is written to see whether writes work.
CREATE TABLE upkeep (purges BIGINT NOT NULL, probe BLOB);
INSERT INTO upkeep VALUES (0, NULL);
