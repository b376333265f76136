//! Delivers a task's updates to its webhooks, in order and at least once.
//!
//! A tick claims the webhooks that lag behind the log. Their cursors and the pauses between tries are in the task's
//! head, so any replica can carry on.

use std::collections::HashSet;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Webhooks;
use crate::clock;
use crate::engine::{Recipient, Until, Updates, log_failure, read_message};
use crate::error::{ErrorKind, Result};
use crate::metrics::Posted;
use crate::spans::{self, Span, SpanKind};
use crate::store::StoredTask;
use crate::task::{Command, Delivery, RequestDetails, TaskKey, UpdateKind, Webhook, WebhookBody};

/// A webhook that has not caught up after this long gets its waiting chunks joined.
const LAG: Duration = Duration::from_secs(1);
/// The chunks that are joined hold about this much. Web frameworks refuse bodies not much larger.
const JOINED_BYTES: usize = 64 << 10;
/// Joined chunks take one POST for each artifact, and all are posted again if one fails.
const JOINED_ARTIFACTS: usize = 4;
/// A lease that is older than this might not outlast the next POST.
const FRESH_LEASE: Duration = Duration::from_secs(2);
const IDLE_POLL: Duration = Duration::from_millis(5);

/// A body is in memory as an event, and as JSON that is often larger.
const COPIES: usize = 3;

impl Webhooks {
    /// Resolves when nothing is due or under way, or the store cannot tell.
    pub async fn idle(&self) {
        loop {
            let timers = self.engine.store.timers(1).await.unwrap_or_default();
            let is_due = timers
                .first()
                .is_some_and(|timer| timer.due_at <= clock::now());
            if !is_due && self.queue.under_way.taken() == 0 {
                return;
            }
            tokio::time::sleep(IDLE_POLL).await;
        }
    }

    pub(super) async fn deliver_all(
        &self,
        key: &TaskKey,
        task: &StoredTask,
        lease: u64,
        renewed_at: Option<Instant>,
    ) {
        let recipient = Recipient {
            copies: COPIES,
            ..self.engine.recipient_for(&key.owner.caller)
        };
        // The deliveries belong to the trace of the latest message.
        let mut trace = RequestDetails::default();
        if spans::are_on()
            && let mut permit = recipient.permit()
            && let Ok(segment) = task.log.read(task.head.input_at, &mut permit).await
            && let Ok((_, details)) = read_message(&segment)
        {
            trace = details;
        }
        let claimed = task
            .head
            .webhooks
            .iter()
            .filter(|one| one.lease == Some(lease));
        let claims = claimed.map(|webhook| Claim {
            webhooks: self,
            key,
            trace: &trace,
            webhook: webhook.clone(),
            lease,
            renewed_at,
            lags_from: Instant::now() + LAG,
            log_len: task.head.log_len,
            updates: Updates::of(task, recipient.clone()),
        });
        for result in join_all(claims.map(Claim::deliver)).await {
            // The lease then runs out, and the next claim starts at the cursor.
            if let Err(error) = result {
                log_failure("deliver a webhook", &error);
            }
        }
    }
}

/// One webhook, for as long as this server holds its lease.
struct Claim<'a> {
    webhooks: &'a Webhooks,
    key: &'a TaskKey,
    trace: &'a RequestDetails,
    webhook: Webhook,
    lease: u64,
    renewed_at: Option<Instant>,
    lags_from: Instant,
    /// As of the last write.
    log_len: u64,
    updates: Updates,
}

/// What to post next, and the position that the webhook has then reached.
type Bodies = (Vec<Bytes>, u64);

impl Claim<'_> {
    /// Returns when the webhook has caught up, has failed, or is no longer this claim's.
    async fn deliver(mut self) -> Result<()> {
        loop {
            self.updates.seek(self.webhook.cursor);
            let next = match self.webhook.body {
                WebhookBody::Update => self.next_updates().await,
                WebhookBody::Task => self.next_task().await,
            };
            let (bodies, position) = match next {
                // The whole task takes the place of the updates that are gone, so no content is missed.
                Err(error) if error.kind == ErrorKind::FellBehind => {
                    self.updates.catch_up().await?;
                    self.whole_task().await?
                }
                next => next?,
            };
            let mut result = Delivery::Reached(position);
            for body in bodies {
                if self.renewed_at.is_none_or(|at| at.elapsed() > FRESH_LEASE)
                    && !self.record(Delivery::UnderWay).await?
                {
                    return Ok(());
                }
                if !self.post(&body).await {
                    result = Delivery::Failed;
                    break;
                }
            }
            if !self.record(result).await? {
                return Ok(());
            }
        }
    }

    /// The next update, or the next run of chunks if they are to be joined.
    async fn next_updates(&mut self) -> Result<Bodies> {
        let end = Until::Position(self.log_len);
        let Some(first) = self.updates.next(end).await? else {
            return Ok((Vec::new(), self.log_len));
        };
        let lags = Instant::now() >= self.lags_from;
        if !lags
            || first.bytes.len() > JOINED_BYTES
            || !first.chunk().is_some_and(|chunk| chunk.appends)
        {
            return Ok((vec![first.bytes], first.position));
        }
        let (mut chunks, mut artifacts, mut next) = (Vec::new(), HashSet::new(), Some(first));
        let mut position = self.webhook.cursor;
        while let Some(update) = next.take()
            && let Some(chunk) = update.chunk().filter(|chunk| chunk.appends)
            && (chunks.is_empty() || update.position - self.webhook.cursor <= JOINED_BYTES as u64)
        {
            artifacts.insert(chunk.artifact_id.to_vec());
            if artifacts.len() > JOINED_ARTIFACTS {
                break;
            }
            if !chunk.is_last {
                next = self.updates.next(end).await?;
            }
            position = update.position;
            chunks.push(update);
        }
        Ok((self.updates.encoder.join(&chunks), position))
    }

    /// The task at the next status that ends or interrupts it. Progress notes that have waited share one POST.
    async fn next_task(&mut self) -> Result<Bodies> {
        let mut has_changed = false;
        while let Some(update) = self.updates.next(Until::Position(self.log_len)).await? {
            has_changed |= matches!(update.kind, UpdateKind::Progress | UpdateKind::Pause);
            if update.kind == UpdateKind::Pause {
                break;
            }
        }
        if has_changed {
            return self.whole_task().await;
        }
        Ok((Vec::new(), self.log_len))
    }

    async fn whole_task(&mut self) -> Result<Bodies> {
        let body = match self.webhook.body {
            WebhookBody::Update => self.updates.snapshot().await?,
            WebhookBody::Task => self.updates.task().await?,
        };
        Ok((vec![body], self.updates.position()))
    }

    /// Returns whether this claim still holds the webhook. It may have been replaced or deleted.
    async fn record(&mut self, result: Delivery) -> Result<bool> {
        let id = &self.webhook.config.id;
        let command = Command::Delivered {
            lease: self.lease,
            webhook_id: id.clone(),
            result,
        };
        self.renewed_at = Some(Instant::now());
        let head = self
            .webhooks
            .engine
            .writer
            .apply(self.key, command)
            .await?
            .task
            .head;
        let mut webhooks = head.webhooks.iter();
        let Some(held) = webhooks.find(|one| one.config.id == *id && one.lease == Some(self.lease))
        else {
            return Ok(false);
        };
        (self.webhook, self.log_len) = (held.clone(), head.log_len);
        Ok(true)
    }

    /// Returns whether the body has arrived.
    async fn post(&self, body: &[u8]) -> bool {
        let Self {
            key,
            trace,
            webhook,
            ..
        } = self;
        let (parent, state) = (trace.traceparent.as_deref(), trace.tracestate.as_deref());
        let span = Span::start("webhook", SpanKind::Client, parent, state);
        let posted = self
            .webhooks
            .sender
            .post(&webhook.config, webhook.body, body)
            .await;
        if let Some(mut span) = span {
            span.set("a2a.task.id", key.id);
            span.set("a2a.agent", &key.owner.agent);
            if let Err(cause) = &posted {
                span.fail(cause);
            }
        }
        let (task, id) = (key.id, &webhook.config.id);
        let (agent, caller) = (&*key.owner.agent, key.owner.named_caller());
        let result = match &posted {
            Ok(()) => "delivered",
            Err(cause) if webhook.is_on_last_try() => {
                tracing::error!(%task, agent, caller, webhook = id, %cause, "gave up on the events that a webhook has not got yet");
                "given_up"
            }
            Err(cause) => {
                tracing::warn!(%task, agent, caller, webhook = id, %cause, "a webhook failed, and will be tried again");
                "failed"
            }
        };
        let agent = key.owner.agent.clone();
        let posts = &self.webhooks.engine.metrics.webhook_posts;
        posts.get_or_create(&Posted { result, agent }).inc();
        posted.is_ok()
    }
}
