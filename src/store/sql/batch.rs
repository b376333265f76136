//! One group of writes: loads the heads, applies the pure transitions, and gives the statements that store them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use prost::Message as _;

use super::database::{Row, Statement, statement};
use super::log::SqlLog;
use super::shared::{News, Shared};
use super::tallies::{self, Tallies};
use crate::error::Result;
use crate::store::signals::Notice;
use crate::store::{Committed, Digest, Receipt, Usage, Write};
use crate::task::log::{EventKind, events};
use crate::task::{self, Change, Command, Head, Micros, Rules, TaskId, TaskKey};

const HEAD: &str = "SELECT version, head FROM tasks WHERE id = $1 AND agent = $2 AND caller = $3";
/// Not a plain join, for which PostgreSQL may read all receipts in the order of their tasks.
const RECEIPT: &str = "
    SELECT version, head, id, fingerprint, until FROM receipts, tasks
    WHERE digest = $1 AND id = (SELECT task_id FROM receipts WHERE digest = $1)";
const INSERT: &str = "
    INSERT INTO tasks (id, state, status_at, log_len, queued_at, due_at, ended_at, held, head, agent, caller, context_id, version)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 0)";
const UPDATE: &str = "
    UPDATE tasks SET state = $2, status_at = $3, log_len = $4, queued_at = $5, due_at = $6, ended_at = $7, held = $8,
        head = $9, version = CASE WHEN version = $10 THEN version + 1 END
    WHERE id = $1";
const APPEND: &str =
    "INSERT INTO segments (task_id, end_at, only_artifacts, events) VALUES ($1, $2, $3, $4)";
const EXPIRE_RECEIPT: &str = "DELETE FROM receipts WHERE digest = $1 AND until <= $2";
const ADD_RECEIPT: &str =
    "INSERT INTO receipts (digest, task_id, fingerprint, until) VALUES ($1, $2, $3, $4)";

pub struct Batch<'a> {
    shared: &'a Arc<Shared>,
    tasks: HashMap<TaskKey, Result<Draft>>,
    receipts: HashMap<Digest, (TaskId, Receipt)>,
    /// Unfinished tasks by caller, as stored. The empty name counts everyone's.
    unfinished: HashMap<Arc<str>, i64>,
    tallies: Tallies,
    /// In the order in which every replica locks them.
    receipt_statements: BTreeMap<Digest, Vec<Statement>>,
}

/// A task as this batch leaves it.
#[derive(Default)]
struct Draft {
    /// With its version. `None` for a new task.
    stored: Option<(i64, Head)>,
    head: Head,
    appended: Vec<u8>,
}

enum Lookup<'a> {
    Head(&'a TaskKey),
    Receipt(&'a TaskKey, Digest),
    Unfinished(Arc<str>),
}

impl<'a> Batch<'a> {
    pub async fn load(shared: &'a Arc<Shared>, writes: &[Arc<Write>]) -> Result<Self> {
        let mut unfinished = HashMap::new();
        let mut lookups = Vec::new();
        for write in writes {
            match &write.command {
                Command::Send(send) if send.creates => {
                    unfinished.extend([(Arc::default(), 0), (write.key.owner.caller.clone(), 0)])
                }
                _ => lookups.push(Lookup::Head(&write.key)),
            }
            lookups.extend(
                write
                    .receipt
                    .map(|receipt| Lookup::Receipt(&write.key, receipt.key)),
            );
        }
        lookups.extend(unfinished.keys().cloned().map(Lookup::Unfinished));
        let statements = lookups.iter().map(|lookup| match lookup {
            Lookup::Head(key) => statement!(HEAD, key.id, &key.owner.agent, &key.owner.caller),
            Lookup::Receipt(_, digest) => statement!(RECEIPT, digest.to_vec()),
            Lookup::Unfinished(caller) => tallies::unfinished(caller),
        });
        let found = shared.read(statements.collect()).await?;

        let (mut tasks, mut receipts) = (HashMap::new(), HashMap::new());
        let draft = |row: &Row| {
            row.head(1).map(|head| Draft {
                stored: Some((row.int(0), head.clone())),
                head,
                appended: Vec::new(),
            })
        };
        for (lookup, row) in lookups
            .into_iter()
            .zip(&found)
            .filter_map(|(lookup, rows)| Some((lookup, rows.first()?)))
        {
            match lookup {
                Lookup::Head(key) => drop(tasks.insert(key.clone(), draft(row))),
                Lookup::Receipt(key, digest) => {
                    let fingerprint = row.blob(3).as_ref().try_into().unwrap_or_default();
                    receipts.insert(
                        digest,
                        (
                            row.id(2),
                            Receipt {
                                key: digest,
                                fingerprint,
                                until: row.int(4),
                            },
                        ),
                    );
                    tasks.insert(
                        TaskKey {
                            owner: key.owner.clone(),
                            id: row.id(2),
                        },
                        draft(row),
                    );
                }
                Lookup::Unfinished(caller) => drop(unfinished.insert(caller, row.int(0))),
            }
        }
        Ok(Self {
            shared,
            tasks,
            receipts,
            unfinished,
            tallies: Tallies::default(),
            receipt_statements: BTreeMap::new(),
        })
    }

    pub fn apply(&mut self, write: &Write, now: Micros) -> Result<Committed> {
        let (id, command, receipt) = write.resolve(&self.receipts, now)?;
        let key = TaskKey {
            owner: write.key.owner.clone(),
            id,
        };
        let before = self
            .tasks
            .get(&key)
            .map(Result::as_ref)
            .transpose()
            .map_err(Clone::clone)?
            .map(|draft| &draft.head);
        let rules = Rules {
            max_task_bytes: self.shared.limits.max_task_bytes,
            lease: self.shared.lease(),
        };
        let Change {
            head,
            segment,
            mark,
            ended,
        } = task::apply(id, before, command, rules, now)?;
        if before.is_none() {
            let caller = &key.owner.caller;
            let own = if caller.is_empty() {
                Usage::default()
            } else {
                self.usage(caller)
            };
            self.shared
                .limits
                .admit_task((self.usage(&Arc::default()), own))?;
        }

        before
            .into_iter()
            .for_each(|before| self.tallies.add(&key.owner, before, -1));
        self.tallies.add(&key.owner, &head, 1);
        if let Ok(draft) = self
            .tasks
            .entry(key)
            .or_insert_with(|| Ok(Draft::default()))
        {
            draft.head.clone_from(&head);
            draft.appended.extend_from_slice(&segment);
        }
        if let Some(receipt) = receipt {
            let (digest, fingerprint) = (receipt.key.to_vec(), receipt.fingerprint.to_vec());
            let statements = self.receipt_statements.entry(receipt.key).or_default();
            if self.receipts.insert(receipt.key, (id, receipt)).is_some() {
                statements.push(statement!(EXPIRE_RECEIPT, digest.clone(), now));
            }
            statements.push(statement!(
                ADD_RECEIPT,
                digest,
                id,
                fingerprint,
                receipt.until
            ));
        }
        Ok(Committed {
            id,
            head,
            mark,
            log: Arc::new(SqlLog::new(self.shared.clone(), id)),
            ended,
        })
    }

    fn usage(&self, caller: &Arc<str>) -> Usage {
        let tasks =
            self.unfinished.get(caller).unwrap_or(&0) + self.tallies.unfinished_change(caller);
        Usage {
            tasks: tasks.max(0) as usize,
            bytes: 0,
        }
    }

    pub fn finish(self) -> (Vec<Statement>, Vec<News>) {
        let mut drafts: Vec<_> = self
            .tasks
            .into_iter()
            .filter_map(|(key, draft)| Some((key, draft.ok()?)))
            .collect();
        // Every replica locks rows in the same order.
        drafts.sort_unstable_by_key(|(key, _)| key.id);
        let (mut statements, mut news) = (Vec::new(), Vec::new());
        for (
            key,
            Draft {
                stored,
                head,
                appended,
            },
        ) in drafts
        {
            let before = stored.as_ref().map(|(_, head)| head);
            if before == Some(&head) {
                continue;
            }
            statements.push(store_head(
                &key,
                stored.as_ref().map(|(version, _)| *version),
                &head,
            ));
            news.extend(
                Notice::all(&key, before, &head)
                    .into_iter()
                    .flatten()
                    .map(News::Notice),
            );
            if !appended.is_empty() {
                let only_artifacts =
                    events(&appended).all(|event| event.kind == EventKind::Artifact);
                statements.push(statement!(
                    APPEND,
                    key.id,
                    head.log_len as i64,
                    i64::from(only_artifacts),
                    appended
                ));
                news.extend(before.map(|_| News::Grew(key.id)));
            }
        }
        statements.extend(
            self.receipt_statements
                .into_values()
                .flatten()
                .chain(self.tallies.statements()),
        );
        (statements, news)
    }
}

fn store_head(key: &TaskKey, version: Option<i64>, head: &Head) -> Statement {
    let is_held = head.turn.is_some() || head.webhooks.iter().any(|hook| hook.courier.is_some());
    let mut statement = statement!(
        if version.is_some() { UPDATE } else { INSERT },
        key.id,
        tallies::listed_state(head),
        head.status_at,
        head.log_len as i64,
        head.queued_at,
        head.due_at(),
        head.is_finished().then_some(head.status_at),
        i64::from(is_held),
        head.encode_to_vec(),
    );
    match version {
        Some(version) => statement.params.push(version.into()),
        None => statement.params.extend([
            (&key.owner.agent).into(),
            (&key.owner.caller).into(),
            (*head.context_id).into(),
        ]),
    }
    statement
}
