//! One group of writes: loads the heads, applies the pure transitions, and gives the statements that store them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::backend::Backend;
use super::broadcast::Hint;
use super::contexts::ContextChanges;
use super::counters::{self, CounterChanges};
use super::database::{Statement, statement};
use super::log::SqlLog;
use super::pieces::PIECE_BYTES;
use super::record::{self, COLUMNS, TaskRecord, logged_children};
use super::row::Row;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::store::limits::Usage;
use crate::store::plan::{Effects, Plan, Records, plan};
use crate::store::receipt::Receipts;
use crate::store::{Committed, Limits, Receipt, StoredTask, Write};
use crate::task::log::events;
use crate::task::{Command, ContextQueue, EndedBy, Head, Micros, Owner, Reason, TaskId, TaskKey};

const APPEND: &str = "INSERT INTO segments (task_id, end_at, only_artifacts, events, pieces_from) VALUES ($1, $2, $3, $4, $5)";
const SET_STDERR: &str = "UPDATE tasks SET stderr = $2 WHERE id = $1";
const EXPIRE_RECEIPT: &str = "DELETE FROM receipts WHERE digest = $1 AND until <= $2";
const ADD_RECEIPT: &str =
    "INSERT INTO receipts (digest, task_id, fingerprint, until) VALUES ($1, $2, $3, $4)";

/// What a group of writes has read, and what it has changed so far.
pub struct Batch<'a> {
    backend: &'a Arc<Backend>,
    /// A row that cannot be read fails only the writes to its own task.
    tasks: HashMap<TaskKey, Result<Draft>>,
    receipts: Receipts,
    /// Unfinished tasks by caller, as stored. The empty name counts everyone's.
    unfinished: HashMap<Arc<str>, i64>,
    counters: CounterChanges,
    contexts: ContextChanges,
    /// In the order in which every replica locks them.
    receipt_statements: BTreeMap<Digest, Vec<Statement>>,
    jobs: Vec<Statement>,
    hints: Vec<Hint>,
}

impl Records for Batch<'_> {
    fn limits(&self) -> &Limits {
        &self.backend.limits
    }

    fn replica(&self) -> Option<u64> {
        self.backend
            .has_replicas()
            .then_some(self.backend.signals.server)
    }

    fn receipts(&self) -> &Receipts {
        &self.receipts
    }

    fn relative(&self, key: &TaskKey) -> Option<Arc<Head>> {
        Some(self.draft(key).ok()??.head.clone())
    }

    fn context_queue(&self, owner: &Owner, context_id: &str) -> Cow<'_, ContextQueue> {
        Cow::Owned(self.contexts.queue(owner, context_id))
    }

    fn context_memo(&self, owner: &Owner, context_id: &str) -> &[u8] {
        self.contexts.memo(owner, context_id)
    }

    fn usage(&self, caller: Option<&Arc<str>>) -> Usage {
        let caller = caller.cloned().unwrap_or_default();
        let stored = self.unfinished.get(&caller).copied().unwrap_or_default();
        let tasks = stored + self.counters.unfinished_change(&caller);
        Usage {
            tasks: tasks.max(0) as usize,
            bytes: 0,
        }
    }
}

/// A task as this batch leaves it.
struct Draft {
    /// `None` for a new task.
    stored: Option<TaskRecord>,
    head: Arc<Head>,
    appended: Vec<u8>,
    stderr: String,
    needs_compaction: bool,
}

/// The events that a batch adds to one log.
pub struct Append {
    pub id: TaskId,
    pub events: Bytes,
    /// With them.
    pub log_len: u64,
    /// The events are not among the statements, and must be written as [pieces](super::pieces) first.
    pub is_in_pieces: bool,
    pub needs_compaction: bool,
}

/// One read that the batch needs before it can apply its writes.
enum Lookup<'a> {
    Task(&'a TaskKey),
    Receipt(&'a TaskKey, Digest),
    Unfinished(Arc<str>),
}

impl Lookup<'_> {
    fn statement(&self, backend: &Backend) -> Statement {
        match self {
            Self::Task(key) => TaskRecord::select(key),
            // Not a plain join, for which PostgreSQL may read all receipts in the order of their tasks.
            Self::Receipt(_, digest) => statement!(
                format!(
                    "SELECT {COLUMNS}, fingerprint, until FROM receipts, tasks
                     WHERE digest = $1 AND id = (SELECT task_id FROM receipts WHERE digest = $1)"
                ),
                digest.to_vec()
            ),
            Self::Unfinished(caller) => {
                counters::select_unfinished(caller, &backend.uncounted.lock())
            }
        }
    }
}

impl Draft {
    fn read(row: &Row) -> Result<Self> {
        let record = TaskRecord::read(row)?;
        Ok(Self::new(record.head.clone().into(), Some(record)))
    }

    fn new(head: Arc<Head>, stored: Option<TaskRecord>) -> Self {
        Self {
            stored,
            head,
            appended: Vec::new(),
            stderr: String::new(),
            needs_compaction: false,
        }
    }

    fn is_damaged(&self) -> bool {
        self.stored.as_ref().is_some_and(|record| record.is_damaged)
    }
}

impl<'a> Batch<'a> {
    pub async fn load(backend: &'a Arc<Backend>, writes: &[Arc<Write>]) -> Result<Self> {
        let mut batch = Self {
            backend,
            tasks: HashMap::new(),
            receipts: HashMap::new(),
            unfinished: HashMap::new(),
            counters: CounterChanges::default(),
            contexts: ContextChanges::default(),
            receipt_statements: BTreeMap::new(),
            jobs: Vec::new(),
            hints: Vec::new(),
        };
        let mut lookups = Vec::new();
        for write in writes {
            if let Command::Send(message) = &write.command
                && message.creates_task
            {
                if backend.has_replicas() && !message.creates_context {
                    batch.contexts.join(&write.key.owner, &message.context_id);
                }
                if let Some(parent) = &message.parent {
                    lookups.push(Lookup::Task(&parent.key));
                }
                batch.unfinished.insert(Arc::default(), 0);
                batch.unfinished.insert(write.key.owner.caller.clone(), 0);
            } else {
                lookups.push(Lookup::Task(&write.key));
            }
            if let Some(receipt) = &write.receipt {
                lookups.push(Lookup::Receipt(&write.key, receipt.key));
            }
        }
        lookups.extend(batch.unfinished.keys().cloned().map(Lookup::Unfinished));

        let results = backend
            .read_for_batch(
                lookups
                    .iter()
                    .map(|lookup| lookup.statement(backend))
                    .collect(),
            )
            .await?;
        for (lookup, rows) in lookups.into_iter().zip(&results) {
            if let Some(row) = rows.first() {
                batch.keep(lookup, row)?;
            }
        }
        let twins: Vec<_> = writes.iter().flat_map(|one| batch.twin(one)).collect();
        batch.read_tasks(twins.iter()).await?;
        for (key, draft) in &mut batch.tasks {
            if let Ok(draft) = draft
                && draft.is_damaged()
            {
                let children = logged_children(backend, key.id, draft.head.log_len).await?;
                Arc::make_mut(&mut draft.head).children = children;
            }
        }
        let mut memos = Vec::new();
        for write in writes {
            let draft = batch
                .tasks
                .get(&write.key)
                .and_then(|draft| draft.as_ref().ok());
            if let Some(context_id) = write
                .command
                .serial_context(draft.map(|draft| &*draft.head))
            {
                batch.contexts.want_queue(&write.key.owner, context_id);
            }
            if let (Some(draft), Command::Report(report)) = (draft, &write.command)
                && (report.outputs.iter()).any(|output| output.context_memo().is_some())
            {
                memos.push((&write.key.owner, &*draft.head.context_id));
            }
        }
        batch.contexts.read_memos(backend, &memos).await?;
        batch.contexts.read_queues(backend).await?;
        Ok(batch)
    }

    /// If `write` makes a child: the one that its parent has from the same message.
    fn twin(&self, write: &Write) -> Option<TaskKey> {
        let parent = write.command.parent()?;
        let head = self.relative(&parent.key)?;
        let twin = head.twin_of(&parent.relative(&write.key))?;
        Some(twin.key(&write.key.owner))
    }

    /// Reads those of the tasks that the batch does not have yet.
    async fn read_tasks(&mut self, keys: impl Iterator<Item = &TaskKey>) -> Result<()> {
        let unread: Vec<_> = keys.filter(|key| !self.tasks.contains_key(key)).collect();
        let selects = unread.iter().copied().map(TaskRecord::select).collect();
        let results = self.backend.read_for_batch(selects).await?;
        for (key, rows) in unread.into_iter().zip(results) {
            if let Some(row) = rows.first() {
                self.keep(Lookup::Task(key), row)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, lookup: Lookup<'_>, row: &Row) -> Result<()> {
        match lookup {
            Lookup::Task(key) => {
                self.tasks.insert(key.clone(), Draft::read(row));
            }
            Lookup::Receipt(key, digest) => {
                let id = row.get("id")?;
                let receipt = Receipt {
                    key: digest,
                    fingerprint: row.get("fingerprint")?,
                    until: row.get("until")?,
                };
                self.receipts.insert(digest, (id, receipt));
                self.tasks.insert(key.owner.key(id), Draft::read(row));
            }
            Lookup::Unfinished(caller) => {
                self.unfinished.insert(caller, row.get("n")?);
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, write: &Write, now: Micros) -> Result<Committed> {
        let ended_by_damage = self.fail_if_damaged(&write.key, now)?;
        let mut committed = self.carry_out(write, now)?;
        committed.ended_by = committed.ended_by.or(ended_by_damage);
        Ok(committed)
    }

    fn draft(&self, key: &TaskKey) -> Result<Option<&Draft>> {
        self.tasks
            .get(key)
            .map(|draft| draft.as_ref().map_err(Error::clone))
            .transpose()
    }

    fn stored_task(&self, id: TaskId, head: Arc<Head>) -> StoredTask {
        StoredTask {
            id,
            head,
            log: Arc::new(SqlLog::new(self.backend.clone(), id)),
        }
    }

    /// A task whose head is lost cannot go on. Ending it takes it out of the queue and the timers.
    fn fail_if_damaged(&mut self, key: &TaskKey, now: Micros) -> Result<Option<EndedBy>> {
        if !self.draft(key)?.is_some_and(Draft::is_damaged) {
            return Ok(None);
        }
        let stopped = self.carry_out(
            &Write::new(key.clone(), Command::Stop(Reason::Damaged)),
            now,
        )?;
        let orphaned = self.carry_out(&Write::new(key.clone(), Command::Orphan), now)?;
        Ok(stopped.ended_by.or(orphaned.ended_by))
    }

    /// Notes the effects of one write in the drafts.
    fn carry_out(&mut self, write: &Write, now: Micros) -> Result<Committed> {
        let (key, owner) = (&write.key, &write.key.owner);
        let before = self.draft(key)?.map(|draft| &*draft.head);
        let effects = match plan(self, write, before, now)? {
            Plan::Commit(effects) => effects,
            Plan::Duplicate(earlier) => {
                let draft = self.draft(&owner.key(earlier))?;
                let head = draft
                    .ok_or_else(|| Error::task_not_found(earlier))?
                    .head
                    .clone();
                return Ok(Committed::repeat(self.stored_task(earlier, head)));
            }
        };
        let Effects {
            change,
            adoption,
            receipt,
            jobs,
            wakeups,
            tally,
            needs_compaction,
        } = effects;
        let new_task = || Ok(Draft::new(change.head.clone(), None));
        if let Ok(draft) = self.tasks.entry(key.clone()).or_insert_with(new_task) {
            draft.head.clone_from(&change.head);
            draft.appended.extend_from_slice(&change.segment);
            draft.stderr += &change.stderr;
            draft.needs_compaction |= needs_compaction;
        }
        let context_id = &change.head.context_id;
        if let Some(before) = tally.before {
            self.counters.add(owner, context_id, before, -1);
        }
        self.counters.add(owner, context_id, tally.after, 1);
        self.contexts.note(key, context_id, change.context);
        if let Some(receipt) = receipt {
            self.add_receipt(key.id, receipt, now);
        }
        self.jobs.extend(jobs.iter().map(super::jobs::insert));
        self.hints.extend(wakeups.into_iter().map(Hint::Wakeup));
        if let Some(adoption) = adoption {
            self.carry_out(&adoption, now)?;
        }
        Ok(Committed {
            task: self.stored_task(key.id, change.head),
            follow_from: change.follow_from,
            ended_by: change.ended_by,
            cause: change.cause,
            is_repeat: false,
        })
    }

    /// Gives the first task of each queue that the writes have touched the command that it needs, if any.
    pub async fn move_queues(&mut self, now: Micros) -> Result<()> {
        self.contexts.read_queues(self.backend).await?;
        let mut is_settled = false;
        while !is_settled {
            let queues = self.contexts.moved_queues();
            let firsts: Vec<_> = queues.iter().map(|(_, _, first)| first).collect();
            self.read_tasks(firsts.into_iter()).await?;
            is_settled = true;
            for (context, queue, first) in queues {
                match self.draft(&first) {
                    Ok(Some(draft)) if draft.head.queue_entry.is_some() && !draft.is_damaged() => {
                        if let Some(command) = queue.next_command(&draft.head) {
                            self.carry_out(&Write::new(first, command), now)?;
                        }
                    }
                    // A damaged row must not hold up its context.
                    _ => {
                        self.contexts.remove_from_queue(context, first.id);
                        is_settled = false;
                    }
                }
            }
        }
        Ok(())
    }

    fn add_receipt(&mut self, id: TaskId, receipt: Receipt, now: Micros) {
        let statements = self.receipt_statements.entry(receipt.key).or_default();
        let expired = self.receipts.insert(receipt.key, (id, receipt));
        if expired.is_some() {
            statements.push(statement!(EXPIRE_RECEIPT, receipt.key.to_vec(), now));
        }
        statements.push(statement!(
            ADD_RECEIPT,
            receipt.key.to_vec(),
            id,
            receipt.fingerprint.to_vec(),
            receipt.until
        ));
    }

    /// The statements to commit, and who to tell what afterwards.
    pub fn finish(self) -> (Vec<Statement>, Vec<Hint>, Vec<Append>) {
        let mut drafts: Vec<_> = self
            .tasks
            .into_iter()
            .filter_map(|(key, draft)| Some((key, draft.ok()?)))
            .collect();
        // Every replica locks rows in the same order.
        drafts.sort_unstable_by_key(|(key, _)| key.id);
        let (mut segments, mut rows, mut first_segments) = (Vec::new(), Vec::new(), Vec::new());
        let (mut hints, mut appends) = (self.hints, Vec::new());
        for (key, draft) in drafts {
            let before = draft.stored.as_ref().map(|record| &record.head);
            let needs_repair = draft.is_damaged() && draft.head.is_finished();
            if before == Some(&draft.head) && !needs_repair {
                continue;
            }
            let revision = draft.stored.as_ref().map(|record| record.revision);
            // Only the server that runs a turn gives it a lease.
            let lease = |head: &Head| head.turn().map(|turn| turn.lease);
            let starts_turn =
                draft.head.turn().is_some() && lease(&draft.head) != before.and_then(lease);
            rows.push(record::upsert(&key, revision, &draft.head, starts_turn));
            if !draft.stderr.is_empty() {
                rows.push(statement!(SET_STDERR, key.id, draft.stderr.into_bytes()));
            }

            if !draft.appended.is_empty() {
                let (id, log_len) = (key.id, draft.head.log_len);
                let only_artifacts = events(&draft.appended).all(|event| event.kind.is_artifact());
                let events = Bytes::from(draft.appended);
                // Pieces need their task's row, which a new task does not have yet.
                let is_in_pieces =
                    events.len() > PIECE_BYTES && before.is_some() && !self.backend.has_replicas();
                let (inline, pieces_from) = match before.filter(|_| is_in_pieces) {
                    Some(old) => (Bytes::new(), Some(old.log_len as i64)),
                    None => (events.clone(), None),
                };
                let insert = statement!(
                    APPEND,
                    id,
                    log_len as i64,
                    i64::from(only_artifacts),
                    inline,
                    pieces_from
                );
                if before.is_some() {
                    hints.push(Hint::LogGrew(id, log_len));
                    segments.push(insert);
                } else {
                    first_segments.push(insert);
                }
                appends.push(Append {
                    id,
                    events,
                    log_len,
                    is_in_pieces,
                    needs_compaction: draft.needs_compaction,
                });
            }
        }
        // Segments go ahead of the tasks' rows where they can, so that nothing is locked while a large one travels.
        let mut statements = segments;
        statements.extend(rows);
        statements.extend(first_segments);
        statements.extend(self.jobs);
        statements.extend(self.receipt_statements.into_values().flatten());
        statements.extend(self.contexts.into_statements());
        statements.extend(self.counters.into_statements());
        (statements, hints, appends)
    }
}
