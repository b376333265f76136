//! Reads all that a group of writes depends on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Batch, Draft};
use crate::digest::Digest;
use crate::error::Result;
use crate::store::plan::Records;
use crate::store::sql::backend::Backend;
use crate::store::sql::contexts::ContextChanges;
use crate::store::sql::counters::{self, CounterChanges};
use crate::store::sql::database::{Statement, statement};
use crate::store::sql::record::{COLUMNS, TaskRecord, logged_children};
use crate::store::sql::row::Row;
use crate::store::{Receipt, Write};
use crate::task::{Command, TaskKey};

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
    pub(super) async fn read_tasks(&mut self, keys: impl Iterator<Item = &TaskKey>) -> Result<()> {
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
}
