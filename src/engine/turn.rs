//! Runs one turn: the agent on one side, and on the other a pump that stores its outputs and brings back news.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use prost::Message as _;
use tokio::time::{Instant, sleep, timeout};

use super::queue::Slot;
use super::{Engine, RETRY_PAUSE, RegisteredAgent};
use crate::agent::{Turn, TurnInput};
use crate::error::{ErrorKind, Result};
use crate::pb::Message;
use crate::store::{Log, Write};
use crate::task::log::events;
use crate::task::{Command, Ending, Input, Output, Reason, Report, TaskId, TaskKey};

/// A lease is renewed this many times within its length.
const RENEWALS_PER_LEASE: u32 = 4;

pub struct StartedTurn {
    pub key: TaskKey,
    pub slot: Slot,
    pub log: Arc<dyn Log>,
    pub log_len: u64,
    pub input_at: u64,
}

/// Tries until the store is available, and calls `on_failure` each time that it is not.
pub async fn persist<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
    mut on_failure: impl FnMut(),
) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Unavailable => on_failure(),
            result => return result,
        }
        sleep(RETRY_PAUSE).await;
    }
}

impl Engine {
    pub(super) async fn run_turn(&self, hosted: &RegisteredAgent, mut turn: StartedTurn) {
        let mut permit = turn.slot.permit.take();
        let link = &turn.slot.link;
        let work = async {
            let started = Instant::now();
            let dropped = async {
                link.expired().await;
                sleep(hosted.cleanup).await;
            };
            let run = async {
                tokio::select! {
                    biased;
                    ending = self.work(hosted, &turn) => Some(ending),
                    () = dropped => None,
                }
            };
            // Around the select, because an agent can also panic as it is dropped.
            let ending = AssertUnwindSafe(run)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| {
                    tracing::error!(task = %turn.key.id, "the agent panicked");
                    Some(Ending::fault(Reason::Crash, Reason::Crash.sentence()))
                });
            // A client that sends again as soon as it sees this ending must find the slot free: a task that has
            // to queue cannot get a bare reply. One that is queued already waits until the ending is stored.
            drop(permit.take_if(|_| self.signals.backlog(&hosted.name).is_clear()));
            // Past the grace, the reason to stop is already stored, unless a lock kept a shutdown waiting.
            let cut_off = || Ending::fault(Reason::Shutdown, Reason::Shutdown.sentence());
            link.push(Output::End(
                ending
                    .filter(|_| !link.has_expired())
                    .unwrap_or_else(cut_off),
            ));
            self.metrics
                .turn_seconds
                .observe(started.elapsed().as_secs_f64());
        };
        let pump = async {
            self.pump(hosted, &turn).await;
            link.close();
            link.expire_at(Instant::now() + hosted.cancel_grace);
        };
        // The agent goes first, so that a quick one's outputs and ending are stored together.
        tokio::join!(biased; work, pump);
    }

    async fn work(&self, hosted: &RegisteredAgent, turn: &StartedTurn) -> Ending {
        let brief = match persist(|| self.brief(turn), || ()).await {
            Ok(brief) => brief,
            Err(error) if error.kind == ErrorKind::TooLarge => {
                return Ending::fault(Reason::Limit, error.message);
            }
            Err(error) => {
                return Ending::fault(Reason::Spawn, format!("The turn could not start: {error}."));
            }
        };
        hosted
            .agent
            .run(Turn::new(brief, turn.slot.link.clone()))
            .await
    }

    async fn brief(&self, turn: &StartedTurn) -> Result<TurnInput> {
        let log = turn.log.prefix(turn.log_len).await?;
        let mut before = turn.input_at as usize;
        let holds_input = log
            .iter()
            .find(|segment| match before.checked_sub(segment.len()) {
                Some(left) => {
                    before = left;
                    false
                }
                None => true,
            });
        let (message, input) = read_input(holds_input.map_or(&[], |segment| &segment[before..]))?;
        let references = self
            .references(&turn.key, &message.reference_task_ids)
            .await?;
        Ok(TurnInput {
            id: turn.key.id,
            caller: turn.key.owner.caller.clone(),
            message,
            input,
            log,
            references,
        })
    }

    async fn references(&self, key: &TaskKey, ids: &[String]) -> Result<Vec<Bytes>> {
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        for id in ids.iter().filter_map(|id| TaskId::try_parse(id).ok()) {
            match self
                .store
                .task(&TaskKey {
                    owner: key.owner.clone(),
                    id,
                })
                .await
            {
                Ok(task) => {
                    bytes += task.len() as u64;
                    tasks.push(task);
                }
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                Err(error) => return Err(error),
            }
            if bytes > self.policy.max_task_bytes {
                return Err(ErrorKind::TooLarge
                    .error("The referenced tasks together pass --max-task-bytes; name fewer."));
            }
        }
        Ok(tasks)
    }

    /// Returns when the turn is over in the store.
    async fn pump(&self, hosted: &RegisteredAgent, turn: &StartedTurn) {
        let StartedTurn {
            key,
            slot: Slot { lease, link, .. },
            log,
            ..
        } = turn;
        let stop = |reason| link.stop(reason, Instant::now() + hosted.cancel_grace);
        let lease_length = self
            .store
            .lease()
            .map(|lease| std::time::Duration::from_micros(lease.unsigned_abs()));
        let (mut input_at, mut knows_of_shutdown, mut renewed) =
            (turn.input_at, false, Instant::now());

        for serial in 1.. {
            match lease_length {
                _ if !knows_of_shutdown && self.stop_by.get().is_some() => {}
                Some(length) => {
                    drop(timeout(length / RENEWALS_PER_LEASE, link.to_server.notified()).await)
                }
                None => link.to_server.notified().await,
            }
            let mut outputs = link.take_outputs();
            if let Some(deadline) = self.stop_by.get().filter(|_| !knows_of_shutdown) {
                knows_of_shutdown = true;
                outputs.push(Output::Stop(Reason::Shutdown));
                link.expire_at(*deadline);
            }
            let asks_for_lock = outputs.iter().any(|output| matches!(output, Output::Lock));
            let ends = outputs
                .iter()
                .any(|output| matches!(output, Output::End(_)));
            let report = Report {
                lease: *lease,
                serial,
                outputs,
                input_timeout: hosted.input_timeout,
            };
            let write = Write::new(key.clone(), Command::Report(report));

            // Once the lease has run out, another replica may have ended the task: the work must not go on unseen.
            let mut fenced = false;
            let fence = || {
                if !fenced && lease_length.is_some_and(|length| renewed.elapsed() > length) {
                    fenced = true;
                    link.push(Output::Fault(
                        Reason::Restart,
                        "The server lost its store for too long.".into(),
                    ));
                    stop(Reason::Restart);
                }
            };
            let head = persist(|| self.write(&write), fence)
                .await
                .map(|written| written.head)
                .unwrap_or_default();
            let Some(running) = head.turn_of(*lease) else {
                if !ends {
                    tracing::warn!(task = %key.id, "the turn lost its lease, and its agent is stopped");
                    stop(Reason::Restart);
                }
                return;
            };
            renewed = Instant::now();

            if asks_for_lock {
                link.answer_lock(running.locked);
            }
            if let Some(decided) = running.stop.as_ref().filter(|_| !running.locked) {
                stop(decided.reason());
            }
            if head.input_at != input_at {
                input_at = head.input_at;
                match persist(|| log.read(input_at), || ())
                    .await
                    .and_then(|segment| read_input(&segment))
                {
                    Ok((message, _)) => link.deliver(message),
                    Err(error) => drop(link.push(Output::Fault(Reason::Crash, error.message))),
                }
            }
        }
    }
}

/// `segment` starts with a client's message and what came with it.
fn read_input(segment: &[u8]) -> Result<(Message, Input)> {
    let mut bodies = events(segment).map(|event| event.body);
    let mut read = || {
        Some((
            Message::decode(bodies.next()?).ok()?,
            Input::decode(bodies.next()?).ok()?,
        ))
    };
    read().ok_or_else(crate::task::log::damaged)
}
