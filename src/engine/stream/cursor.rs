//! A reader's place in a task's log. A slow reader holds up no one, and never gets a gap.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes};

use super::recipient::Recipient;
use crate::budget::{Permit, SMALL_BYTES};
use crate::error::{ErrorKind, Result};
use crate::offload;
use crate::store::{Committed, Log, READ_AHEAD_BYTES, ResultHold, StoredTask};
use crate::task::log::{Event, EventKind, UpdateEncoder, damaged, events, split_event};
use crate::task::snapshot::{self, View};
use crate::task::{Head, TaskId};
use crate::wire::{self, tag};

/// Where a reader stops.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// Any terminal or interrupted state.
    ClientIsNeeded,
    /// The same, but not while the agent waits for authorization with its turn open.
    TurnEnds,
    TaskEnds,
    Position(u64),
}

/// Streams, blocking sends and cancels all wait by moving one of these along the log.
#[derive(Clone)]
pub struct Cursor {
    pub id: TaskId,
    log: Arc<dyn Log>,
    pub position: u64,
    pub recipient: Recipient,
    /// The events from `position` on that have been read ahead. Only small ones are kept here, so a reader that stalls
    /// holds little memory and needs no permit.
    unread: Bytes,
    /// The kind of the last status or reply before `position`.
    status: EventKind,
    /// No client could see the task when the cursor was made, so a bare message may stand in for it.
    may_be_reply: bool,
    /// Tells the store which events a stream still needs.
    needs_from: Option<Arc<AtomicU64>>,
    /// See [`keep_result`](Self::keep_result).
    result: Option<ResultHold>,
    /// The task's head when the cursor was made.
    pub head: Arc<Head>,
}

/// What a reader has made of one event.
pub struct Seen<T> {
    pub value: T,
    /// Set for a large event. It counts one copy of it.
    pub permit: Option<Permit>,
}

/// What a task is sent as.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Task,
    /// In a `SendMessageResponse`.
    Response,
    /// The same, as the start of a stream. Chunks may follow, so an unfinished artifact is never replaced by a link.
    Snapshot,
}

/// What an event says about whether a hidden task answers with a bare message.
enum Output {
    Reply(Bytes),
    /// No client sees it, so a reply may still follow.
    Unseen,
    /// It shows the task.
    OfTask,
}

impl Cursor {
    /// Starts at the log's present end.
    pub fn at_end(task: StoredTask, recipient: Recipient) -> Self {
        Self {
            recipient,
            id: task.id,
            log: task.log,
            position: task.head.log_len,
            unread: Bytes::new(),
            status: task.head.phase.event_kind(),
            may_be_reply: task.head.listed_state().is_none(),
            needs_from: None,
            result: None,
            head: task.head,
        }
    }

    /// Starts where the sender of a command follows the task from.
    pub fn after(committed: Committed, recipient: Recipient) -> Self {
        Self {
            position: committed.follow_from,
            ..Self::at_end(committed.task, recipient)
        }
    }

    /// Moves to where an event starts, or the log ends.
    pub fn seek(&mut self, position: u64) {
        if position != self.position {
            (self.position, self.status) = (position, EventKind::Active);
            self.unread.clear();
        }
    }

    /// Asks the store not to compact away what this cursor has yet to read. A stream must send every update.
    pub fn keep_events(&mut self) {
        let position = Arc::new(AtomicU64::new(self.position));
        self.log.keep_from(&position);
        self.needs_from = Some(position);
    }

    /// For a call that must answer with the task. The store may purge that the moment that it ends, or while the call
    /// waits for room.
    pub fn keep_result(&mut self) {
        self.result.get_or_insert_with(|| self.log.hold_result());
    }

    pub fn update_encoder(&self) -> UpdateEncoder {
        UpdateEncoder::new(self.id, &self.head.context_id)
    }

    #[inline]
    pub fn has_reached(&self, until: Until) -> bool {
        match self.status {
            EventKind::Final | EventKind::Reply => true,
            _ if let Until::Position(end) = until => self.position >= end,
            EventKind::Waiting => until != Until::TaskEnds,
            EventKind::WaitingInTurn => until == Until::ClientIsNeeded,
            _ => false,
        }
    }

    /// Waits for the next event, shows it to `look`, and moves past it.
    pub async fn next<T>(&mut self, look: impl FnOnce(Event<'_>) -> T) -> Result<Seen<T>> {
        self.step(false, look).await
    }

    /// With `skims`, the store may leave out artifacts.
    async fn step<T>(&mut self, skims: bool, look: impl FnOnce(Event<'_>) -> T) -> Result<Seen<T>> {
        let mut permit = None;
        if self.unread.is_empty() {
            permit = self.read_more(skims).await?;
        }
        let len = self.unread.len();
        let value = self.next_read(look).ok_or_else(damaged)?;
        // The rest is copied, so that it does not keep the large segment in memory.
        if permit.is_some() {
            let rest = Bytes::copy_from_slice(small_events(&self.unread));
            offload::discard(len, std::mem::replace(&mut self.unread, rest));
        }
        Ok(Seen { value, permit })
    }

    /// Like [`next`](Self::next), but only for an event that has been read ahead.
    #[inline]
    pub fn next_read<T>(&mut self, look: impl FnOnce(Event<'_>) -> T) -> Option<T> {
        let mut rest = &self.unread[..];
        let event = split_event(&mut rest)?;
        if sets_status(event.kind) {
            self.status = event.kind;
        }
        let seen = look(event);
        let len = self.unread.len() - rest.len();
        self.unread.advance(len);
        self.position += len as u64;
        Some(seen)
    }

    /// Fills `unread`. Gives a permit if that is large, and the caller must then not keep it.
    async fn read_more(&mut self, skims: bool) -> Result<Option<Permit>> {
        if let Some(needs_from) = &self.needs_from {
            needs_from.store(self.position, Relaxed);
        }
        // Even an empty slice keeps its segment alive.
        self.unread = Bytes::new();
        let mut permit = self.recipient.permit();
        let segment = loop {
            let read = if skims {
                self.log.skim(&mut self.position, &mut permit)
            } else {
                self.log.read(self.position, &mut permit)
            };
            let segment = read.await.and_then(|segment| {
                // A reader that does not skim is about to copy the first event.
                let first = split_event(&mut &segment[..]).map_or(0, |event| event.body.len());
                permit
                    .charge(if skims { 0 } else { first })
                    .map(|()| segment)
            });
            if !self.recipient.must_start_over(&mut permit).await? {
                break segment;
            }
        };
        self.unread = segment.map_err(|error| error.following(self.id))?;
        Ok((permit.is_counted() || self.unread.len() > SMALL_BYTES).then_some(permit))
    }

    /// Waits until the task has reached `until`, and ignores the events on the way.
    pub async fn skip(&mut self, until: Until) -> Result<()> {
        while !self.has_reached(until) {
            match self.step(true, |_| ()).await {
                Err(error) if error.kind == ErrorKind::FellBehind => self.catch_up().await?,
                // The store has let go of a finished task's events, and still has what they add up to.
                Err(_) if self.log.final_task().is_some() => self.status = EventKind::Final,
                result => drop(result?),
            }
        }
        Ok(())
    }

    /// Jumps over the events that a compaction has dropped.
    pub async fn catch_up(&mut self) -> Result<()> {
        match self.jump_past_compacted_prefix().await {
            // There is a newer compacted prefix already. The next read will fall behind too, and so come back here.
            Err(error) if error.kind == ErrorKind::FellBehind => Ok(()),
            result => result.map_err(|error| error.following(self.id)),
        }
    }

    async fn jump_past_compacted_prefix(&mut self) -> Result<()> {
        let position = self.log.compacted_to().await?;
        let read = async |permit: &mut _| self.log.prefix(position, permit).await;
        let (log, _permit) = self.recipient.load(read).await?;
        let all = log.iter().flat_map(|segment| events(segment));
        let statuses = all
            .map(|event| event.kind)
            .filter(|kind| sets_status(*kind));
        self.status = statuses.last().unwrap_or(self.status);
        self.position = position;
        self.unread.clear();
        Ok(())
    }

    /// The encoded `Task` as of the cursor, which moves on if its position is no longer stored.
    pub async fn current_task(&mut self, view: View) -> Result<Bytes> {
        self.render_current(view, Form::Task).await
    }

    async fn render_current(&mut self, view: View, form: Form) -> Result<Bytes> {
        let mut permit = self.recipient.permit();
        loop {
            let task = self.render(view, form, &mut permit).await;
            if self.recipient.must_start_over(&mut permit).await? {
                continue;
            }
            match task {
                Err(error) if error.kind == ErrorKind::FellBehind => permit.shrink_to(0),
                task => return Ok(permit.attach(task?)),
            }
            self.catch_up().await?;
        }
    }

    /// Encodes the task as of the cursor. A finished one may be at hand in the store, and any other is folded from its log.
    async fn render(&self, view: View, form: Form, permit: &mut Permit) -> Result<Bytes> {
        let recipient = &self.recipient;
        let shape = |task: Bytes| {
            let is_open = |id: &[u8]| {
                let mut open = self
                    .head
                    .artifacts
                    .iter()
                    .filter(|artifact| !artifact.finished);
                form == Form::Snapshot && open.any(|artifact| artifact.id.as_bytes() == id)
            };
            let rewrite = recipient.rewrite.as_ref();
            let rewritten = rewrite.and_then(|rewrite| rewrite.in_task(&task, &is_open));
            let task = rewritten.map_or(task, Bytes::from);
            match form {
                Form::Task => view.trim(task),
                Form::Response | Form::Snapshot => {
                    wire::wrap(tag::RESPONSE_TASK, &view.select(&task))
                }
            }
        };
        if self.status == EventKind::Final
            && let Some(task) = self.log.final_task()
        {
            let needs_no_copy = form == Form::Task
                && recipient.rewrite.is_none()
                && view.select(&task)[1].is_empty();
            if needs_no_copy && !permit.is_counted() {
                return Ok(shape(recipient.share(task).await?));
            }
            permit.charge(task.len())?;
            return Ok(offload::run(task.len(), || shape(task)));
        }
        let log = self.log.prefix(self.position, permit).await;
        let log = log.map_err(|error| {
            if recipient.may_refuse {
                error
            } else {
                error.following(self.id)
            }
        })?;
        // Two copies are in memory at a time: first the log and the task, and then the task and the response.
        let len = log.iter().map(Bytes::len).sum();
        permit.charge(len)?;
        Ok(offload::run(len, || {
            let task = snapshot::fold(self.id, &self.head.context_id, &log, true);
            drop(log);
            shape(task)
        }))
    }

    /// An encoded `SendMessageResponse`, which is also a `StreamResponse`.
    pub async fn response(&mut self, view: View, wait: Option<Until>) -> Result<Bytes> {
        if wait.is_some() {
            self.keep_result();
        }
        if self.may_be_reply
            && let Some(reply) = self.bare_reply().await?
        {
            return Ok(reply);
        }
        if let Some(until) = wait {
            self.skip(until).await?;
        }
        let form = if wait.is_some() {
            Form::Response
        } else {
            Form::Snapshot
        };
        self.render_current(view, form).await
    }

    /// Waits until it is known whether the agent answers with a bare message, and gives that message.
    async fn bare_reply(&mut self) -> Result<Option<Bytes>> {
        let is_answered = self.status == EventKind::Reply;
        if is_answered {
            // This is the retry of a message, so the cursor is already past the reply.
            self.position = 0;
        }
        loop {
            let before = (self.position, self.status, self.unread.clone());
            let look = |event: Event<'_>| match event.kind {
                EventKind::Reply => Output::Reply(wire::wrap(tag::RESPONSE_MESSAGE, &[event.body])),
                EventKind::Memo | EventKind::Child => Output::Unseen,
                _ => Output::OfTask,
            };
            let seen = match self.next(look).await {
                // The log has been compacted, and a hidden task never writes enough for that.
                Err(error) if error.kind == ErrorKind::FellBehind && !is_answered => {
                    return Ok(None);
                }
                seen => seen?,
            };
            match (seen.value, seen.permit) {
                (Output::Reply(reply), Some(permit)) => return Ok(Some(permit.attach(reply))),
                (Output::Reply(reply), None) => return Ok(Some(reply)),
                (Output::OfTask, _) if !is_answered => {
                    // A stream must still send this event, so the cursor goes back to it.
                    (self.position, self.status, self.unread) = before;
                    return Ok(None);
                }
                (Output::OfTask | Output::Unseen, _) => {}
            }
        }
    }
}

/// The first events of `segment` that are small, as far as a reader may read ahead.
fn small_events(segment: &[u8]) -> &[u8] {
    let (mut rest, mut len) = (segment, 0);
    while split_event(&mut rest).is_some_and(|event| event.body.len() <= SMALL_BYTES)
        && segment.len() - rest.len() <= READ_AHEAD_BYTES
    {
        len = segment.len() - rest.len();
    }
    &segment[..len]
}

/// A client's message counts too. It answers the question before it, so a reader must not stop for that question.
fn sets_status(kind: EventKind) -> bool {
    kind.is_status() || matches!(kind, EventKind::Reply | EventKind::Message)
}
