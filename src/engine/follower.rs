//! Readers of a task's log. Each is only a cursor, so a slow one holds up no one and loses nothing.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::send::DisconnectGuard;
use super::{Call, Engine};
use crate::error::{ErrorKind, Result};
use crate::quota::QuotaPermit;
use crate::store::{Committed, Log};
use crate::task::log::{Event, EventKind, UpdateEncoder, split_event};
use crate::task::snapshot::{self, View};
use crate::task::{Head, TaskId};
use crate::wire::{self, tag};

/// Encoded `StreamResponse`s.
pub type Events = BoxStream<'static, Result<Bytes>>;

#[derive(Clone, Copy)]
pub enum Until {
    /// Any terminal or interrupted state.
    ClientIsNeeded,
    /// The same, but not while the agent waits for authorization with its turn open.
    TurnEnds,
    TaskEnds,
}

impl Until {
    fn is_reached_by(self, kind: EventKind) -> bool {
        match kind {
            EventKind::Final | EventKind::Reply => true,
            EventKind::Paused => !matches!(self, Self::TaskEnds),
            EventKind::Waiting => matches!(self, Self::ClientIsNeeded),
            _ => false,
        }
    }
}

pub struct Cursor {
    id: TaskId,
    context_id: String,
    log: Arc<dyn Log>,
    position: u64,
    /// Read from the log, and starting at `position`.
    unread: Bytes,
    /// The last status event before `position`.
    status: EventKind,
    may_be_reply: bool,
}

impl Cursor {
    /// Starts at the write's mark.
    pub fn new(written: Committed) -> Self {
        let Committed {
            id,
            head,
            mark,
            log,
            ..
        } = written;
        let (status, may_be_reply) = (last_status(&head), head.hidden);
        Self {
            id,
            context_id: head.context_id,
            log,
            position: mark,
            unread: Bytes::new(),
            status,
            may_be_reply,
        }
    }

    async fn fill(&mut self) -> Result<()> {
        if self.unread.is_empty() {
            self.unread = self
                .log
                .read(self.position)
                .await
                .map_err(|error| error.following(self.id))?;
        }
        Ok(())
    }

    /// Moves past one event of those that [`fill`](Self::fill) has read.
    fn step<T>(&mut self, look: impl FnOnce(Event<'_>) -> T) -> Result<T> {
        let mut rest = &self.unread[..];
        let event = split_event(&mut rest).ok_or_else(crate::task::log::damaged)?;
        if !matches!(
            event.kind,
            EventKind::Artifact | EventKind::Memo | EventKind::Partial
        ) {
            self.status = event.kind;
        }
        let (seen, len) = (look(event), self.unread.len() - rest.len());
        self.unread.advance(len);
        self.position += len as u64;
        Ok(seen)
    }

    pub async fn skip(&mut self, until: Until) -> Result<()> {
        while !until.is_reached_by(self.status) {
            self.fill().await?;
            self.step(|_| ())?;
        }
        Ok(())
    }

    /// The encoded `Task` as of the cursor.
    pub async fn task(&self) -> Result<Bytes> {
        match self
            .log
            .sealed()
            .filter(|_| self.status == EventKind::Final)
        {
            Some(task) => Ok(task),
            None => Ok(snapshot::fold(
                self.id,
                &self.context_id,
                &self
                    .log
                    .prefix(self.position)
                    .await
                    .map_err(|error| error.following(self.id))?,
                true,
            )),
        }
    }

    /// Waits until it is known whether the agent answers with a bare message, and gives that message.
    async fn reply(&mut self) -> Result<Option<Bytes>> {
        if !self.may_be_reply {
            return Ok(None);
        }
        // A retry of a message that was answered starts at the log's end.
        if self.status == EventKind::Final {
            self.position = 0;
            while self.status != EventKind::Reply {
                self.fill().await?;
                if let Some(reply) = self.step(as_reply)? {
                    return Ok(Some(reply));
                }
            }
        }
        self.fill().await?;
        let reply = split_event(&mut &self.unread[..]).and_then(as_reply);
        if reply.is_some() {
            self.status = EventKind::Reply;
        }
        Ok(reply)
    }

    /// An encoded `SendMessageResponse`, which is also a `StreamResponse`.
    pub async fn response(&mut self, view: View, wait: Option<Until>) -> Result<Bytes> {
        if let Some(reply) = self.reply().await? {
            return Ok(reply);
        }
        if let Some(until) = wait {
            self.skip(until).await?;
        }
        let task = self.task().await?;
        Ok(wire::wrap(tag::RESPONSE_TASK, &view.select(&task)))
    }
}

fn as_reply(event: Event<'_>) -> Option<Bytes> {
    (event.kind == EventKind::Reply).then(|| wire::wrap(tag::RESPONSE_MESSAGE, &[event.body]))
}

fn last_status(head: &Head) -> EventKind {
    match head.state() {
        state if state.is_terminal() => EventKind::Final,
        state if state.is_interrupted() && head.turn.is_some() => EventKind::Waiting,
        state if state.is_interrupted() => EventKind::Paused,
        _ => EventKind::Active,
    }
}

pub struct Follower {
    cursor: Cursor,
    envelope: UpdateEncoder,
    until: Until,
    guard: Option<DisconnectGuard>,
    _ticket: QuotaPermit,
}

impl Follower {
    pub async fn start(
        mut cursor: Cursor,
        view: View,
        until: Until,
        ticket: QuotaPermit,
        guard: Option<DisconnectGuard>,
    ) -> Result<Events> {
        let first = cursor.response(view, None).await?;
        let envelope = UpdateEncoder::new(cursor.id, &cursor.context_id);
        let mut follower = Box::new(Self {
            cursor,
            envelope,
            until,
            guard,
            _ticket: ticket,
        });
        follower.is_done();
        let updates = stream::try_unfold(follower, |mut follower| async {
            Ok(follower
                .next()
                .await
                .inspect_err(|_| follower.disarm())?
                .map(|update| (update, follower)))
        });
        Ok(stream::iter([Ok(first)]).chain(updates).boxed())
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.is_done() {
            self.cursor.fill().await?;
            if let Some(update) = self.cursor.step(|event| self.envelope.wrap(event))? {
                self.is_done();
                return Ok(Some(update));
            }
        }
        Ok(None)
    }

    /// A client that leaves after the last event has not disconnected.
    fn is_done(&mut self) -> bool {
        let done = self.until.is_reached_by(self.cursor.status);
        if done {
            self.disarm();
        }
        done
    }

    fn disarm(&mut self) {
        self.guard
            .take()
            .into_iter()
            .for_each(DisconnectGuard::disarm);
    }
}

impl Engine {
    pub(super) fn stream_ticket(&self, call: &Call) -> Result<QuotaPermit> {
        let full = || {
            ErrorKind::Exhausted
                .error("too many streams are open (--max-streams); close some, or poll GetTask")
        };
        self.streams.take(&call.caller, 1).ok_or_else(full)
    }
}
