//! A task's row in the table `tasks`: where a [`Head`] becomes the storage format, and back.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use super::backend::Backend;
use super::database::{Statement, statement};
use super::log::read_logs;
use super::row::{Row, Value};
use crate::budget::Permit;
use crate::error::{ErrorKind, Result};
use crate::pb::TaskState;
use crate::storage;
use crate::store::REPLICA;
use crate::task::log::{EventKind, events};
use crate::task::{
    Activity, Head, Outcome, Phase, Question, QueueEntry, Reason, Relative, RunningTurn, Stop,
    TaskId, TaskKey, Webhook,
};

/// The columns that [`TaskRecord::read`] needs.
pub const COLUMNS: &str =
    "id, revision, head, context_id, state, status_at, log_len, queued_at, ended_at, remote";

const INSERT: &str = "
    INSERT INTO tasks (id, state, status_at, log_len, queued_at, due_at, ended_at, held, head, replica, remote, agent, caller, context_id, revision)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, 0)";
/// If someone else has written first, this sets `revision` to NULL, which the schema refuses.
const UPDATE: &str = "
    UPDATE tasks SET state = $2, status_at = $3, log_len = $4, queued_at = $5, due_at = $6, ended_at = $7, held = $8,
        head = $9, replica = coalesce($10, replica), remote = $11, revision = CASE WHEN revision = $12 THEN revision + 1 END
    WHERE id = $1";

/// A task as the database has it.
pub struct TaskRecord {
    /// Counts the writes to the row.
    pub revision: i64,
    pub head: Head,
    /// The column `head` could not be read, so `head` has only what the other columns tell.
    pub is_damaged: bool,
}

impl TaskRecord {
    pub fn select(key: &TaskKey) -> Statement {
        let sql =
            format!("SELECT {COLUMNS} FROM tasks WHERE id = $1 AND agent = $2 AND caller = $3");
        statement!(sql, key.id, &key.owner.agent, &key.owner.caller)
    }

    pub fn read(row: &Row) -> Result<Self> {
        let (id, revision): (TaskId, i64) = (row.get("id")?, row.get("revision")?);
        let (log_len, queued_at): (u64, Option<i64>) = (row.get("log_len")?, row.get("queued_at")?);
        let head = row.get("head").ok().and_then(decode);
        // It has a column of its own, which a replica of schema 3 leaves alone.
        let remote = row.get("remote")?;
        // Damage can leave bytes that still decode.
        if let Some(head) =
            head.filter(|head| head.log_len == log_len && head.queued_since() == queued_at)
        {
            return Ok(Self {
                revision,
                head: Head { remote, ..head },
                is_damaged: false,
            });
        }
        tracing::error!(task = %id, "the task's head is damaged in the store; the task fails if it has not ended");
        Ok(Self {
            revision,
            head: Head {
                remote,
                ..salvage(row)?
            },
            is_damaged: true,
        })
    }
}

/// The statement that stores `head`. `revision` is that of the row, if there is one.
pub fn upsert(key: &TaskKey, revision: Option<i64>, head: &Head, starts_turn: bool) -> Statement {
    let replica = if starts_turn {
        Value::from(&*REPLICA)
    } else {
        Value::Null
    };
    let is_held =
        head.turn().is_some() || head.webhooks.iter().any(|webhook| webhook.lease.is_some());
    let mut statement = statement!(
        if revision.is_some() { UPDATE } else { INSERT },
        key.id,
        state_column(head),
        head.status_at,
        head.log_len as i64,
        head.queued_since(),
        head.due_at(),
        head.is_finished().then_some(head.status_at),
        i64::from(is_held),
        encode(head),
        replica,
        head.remote.clone(),
    );
    match revision {
        Some(revision) => statement.params.push(revision.into()),
        None => statement.params.extend([
            (&key.owner.agent).into(),
            (&key.owner.caller).into(),
            head.context_id.as_str().into(),
        ]),
    }
    statement
}

/// The column `state`, which is 0 for a task that no client may see.
fn state_column(head: &Head) -> i64 {
    head.listed_state().unwrap_or_default() as i64
}

fn encode(head: &Head) -> Vec<u8> {
    let mut stored = storage::Head {
        context_id: head.context_id.clone(),
        state: head.state().into(),
        status_at: head.status_at,
        log_len: head.log_len,
        obsolete: Some(head.obsolete),
        linked_bytes: head.linked_bytes,
        hidden: head.listed_state().is_none(),
        awaited_by: head
            .awaited_by
            .iter()
            .map(|id| id.as_bytes().to_vec())
            .collect(),
        parent: head.parent.as_deref().cloned(),
        children: head.children.clone(),
        input_at: head.input_at,
        queued_at: None,
        backoff_until: None,
        queue_entry: head.queue_entry.map(Into::into),
        retries: head.retries,
        is_sticky: head.is_sticky,
        offer: head.offer,
        turn: head.turn().map(encode_turn),
        deadline: head.deadline,
        abandon_at: head
            .phase
            .question()
            .and_then(|question| question.abandon_at),
        artifacts: head.artifacts.clone(),
        supersedes: None,
        webhooks: head.webhooks.iter().map(encode_webhook).collect(),
    };
    match &head.phase {
        Phase::Blocked {
            supersedes,
            check_at,
        } => {
            let ids = supersedes.iter().map(TaskId::to_string).collect();
            stored.supersedes = Some(storage::Supersedes {
                ids,
                check_at: *check_at,
            });
        }
        Phase::Queued { since, .. } => stored.queued_at = Some(*since),
        Phase::BackingOff { until } => stored.backoff_until = Some(*until),
        Phase::Running(_) | Phase::Waiting(_) | Phase::Finished(_) => {}
    }
    stored.encode_to_vec()
}

fn encode_turn(turn: &RunningTurn) -> storage::RunningTurn {
    let stop = turn.stop.as_ref().map(|stop| storage::Stop {
        reason: match stop.reason {
            Reason::Conflict => Reason::Limit.into(),
            reason => reason.into(),
        },
        is_conflict: stop.reason == Reason::Conflict,
        explanation: stop.explanation.clone(),
    });
    storage::RunningTurn {
        lease: turn.lease,
        lease_until: turn.lease_until,
        last_report: turn.last_report,
        locked: turn.locked,
        stop,
        deferred_stop: turn.deferred_stop.map(Into::into),
        relayed: turn.relayed.as_deref().cloned(),
        drops_output: turn.drops_output,
    }
}

fn encode_webhook(webhook: &Webhook) -> storage::Webhook {
    storage::Webhook {
        config: Some(webhook.config.clone()),
        body: webhook.body.into(),
        cursor: webhook.cursor,
        lease: webhook.lease,
        not_before: webhook.not_before,
        failures: webhook.failures,
    }
}

/// `None` if the bytes are no head, or describe a task that cannot exist.
fn decode(bytes: Bytes) -> Option<Head> {
    let stored = storage::Head::decode(bytes).ok()?;
    Some(Head {
        phase: decode_phase(&stored)?,
        awaited_by: stored
            .awaited_by
            .iter()
            .flat_map(|id| TaskId::from_slice(id))
            .collect(),
        queue_entry: stored.queue_entry.map(|_| stored.queue_entry()),
        retries: stored.retries,
        is_sticky: stored.is_sticky,
        offer: stored.offer,
        parent: stored.parent.map(Box::new),
        children: stored.children,
        remote: None,
        context_id: stored.context_id,
        status_at: stored.status_at,
        log_len: stored.log_len,
        obsolete: stored.obsolete.unwrap_or_default(),
        linked_bytes: stored.linked_bytes,
        input_at: stored.input_at,
        deadline: stored.deadline,
        artifacts: stored.artifacts,
        webhooks: stored
            .webhooks
            .into_iter()
            .map(decode_webhook)
            .collect::<Option<_>>()?,
    })
}

fn decode_phase(stored: &storage::Head) -> Option<Phase> {
    let state = stored.state();
    let question = Question {
        state,
        abandon_at: stored.abandon_at,
    };
    let phase = if state.is_terminal() {
        Phase::Finished(if stored.hidden {
            Outcome::Replied
        } else {
            Outcome::Ended(state)
        })
    } else if let Some(turn) = &stored.turn {
        let activity = if stored.hidden {
            Activity::Hidden
        } else if state.is_interrupted() {
            Activity::Waiting(question)
        } else {
            Activity::Working
        };
        Phase::Running(decode_turn(turn, activity))
    } else if let Some(older) = &stored.supersedes {
        let supersedes = older
            .ids
            .iter()
            .map(|id| id.parse().ok())
            .collect::<Option<_>>()?;
        Phase::Blocked {
            supersedes,
            check_at: older.check_at,
        }
    } else if let Some(since) = stored.queued_at {
        Phase::Queued {
            since,
            resumed: state == TaskState::Working,
        }
    } else if let Some(until) = stored.backoff_until {
        Phase::BackingOff { until }
    } else if state.is_interrupted() {
        Phase::Waiting(question)
    } else {
        return None;
    };
    Some(phase)
}

fn decode_turn(turn: &storage::RunningTurn, activity: Activity) -> RunningTurn {
    let stop = turn.stop.as_ref().map(|stop| Stop {
        reason: if stop.is_conflict {
            Reason::Conflict
        } else {
            stop.reason()
        },
        explanation: stop.explanation.clone(),
    });
    RunningTurn {
        lease: turn.lease,
        lease_until: turn.lease_until,
        last_report: turn.last_report,
        activity,
        locked: turn.locked,
        stop,
        deferred_stop: turn.deferred_stop.map(|_| turn.deferred_stop()),
        relayed: turn.relayed.clone().map(Box::new),
        drops_output: turn.drops_output,
    }
}

fn decode_webhook(webhook: storage::Webhook) -> Option<Webhook> {
    Some(Webhook {
        body: webhook.body(),
        config: webhook.config?,
        cursor: webhook.cursor,
        lease: webhook.lease,
        not_before: webhook.not_before,
        failures: webhook.failures,
    })
}

/// A head in the state that the row is listed and counted under, with no turn that any server holds.
fn salvage(row: &Row) -> Result<Head> {
    let state = i32::try_from(row.get::<i64>("state")?)
        .ok()
        .and_then(|state| state.try_into().ok());
    let state: TaskState = state.unwrap_or_default();
    let status_at = row.get("status_at")?;
    let has_ended = row.get::<Option<i64>>("ended_at")?.is_some();
    let phase = match state {
        TaskState::Unspecified if has_ended => Phase::Finished(Outcome::Replied),
        TaskState::Unspecified => Phase::Running(decode_turn(
            &storage::RunningTurn::default(),
            Activity::Hidden,
        )),
        _ if state.is_terminal() => Phase::Finished(Outcome::Ended(state)),
        _ if state.is_interrupted() => Phase::Waiting(Question {
            state,
            abandon_at: None,
        }),
        _ => Phase::Queued {
            since: status_at,
            resumed: state == TaskState::Working,
        },
    };
    let mut head = Head::new(row.get::<Arc<str>>("context_id")?.to_string(), phase);
    head.status_at = status_at;
    head.log_len = row.get("log_len")?;
    // It may be in its context's queue, which must hear of its ending.
    head.queue_entry = (!has_ended).then_some(QueueEntry::First);
    Ok(head)
}

/// The children of a task whose head is damaged, so that they can end with it. A log that is damaged too gives none.
pub async fn logged_children(backend: &Backend, id: TaskId, log_len: u64) -> Result<Vec<Relative>> {
    let logs = match read_logs(backend, &[(id, log_len)], false, &mut Permit::unlimited()).await {
        Ok((logs, _)) => logs,
        Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
        Err(_) => Vec::new(),
    };
    let all = logs.iter().flatten().flat_map(|segment| events(segment));
    let children = all.filter(|event| event.kind == EventKind::Child);
    Ok(children
        .flat_map(|event| Relative::decode(event.body))
        .collect())
}
