//! Turns the drafts of a group of writes into statements.

use bytes::Bytes;

use super::{Append, Batch};
use crate::store::skeleton;
use crate::store::sql::broadcast::Hint;
use crate::store::sql::database::{Statement, statement};
use crate::store::sql::pieces::{self, PIECE_BYTES};
use crate::store::sql::record;
use crate::task::{Head, log};

const APPEND: &str = "INSERT INTO segments (task_id, end_at, only_artifacts, events, pieces_from, skeleton) VALUES ($1, $2, $3, $4, $5, $6)";
const SET_STDERR: &str = "UPDATE tasks SET stderr = $2 WHERE id = $1";

impl Batch<'_> {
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
                let events = pieces::join(draft.appended);
                let only_artifacts = log::events(&events).all(|event| event.kind.is_artifact());
                // Pieces need their task's row, which a new task does not have yet.
                let is_in_pieces =
                    events.len() > PIECE_BYTES && before.is_some() && self.backend.needs_pieces();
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
                    pieces_from,
                    skeleton::worth_storing(&events, log_len)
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
