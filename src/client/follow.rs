//! Follows a task: by stream if the agent streams, by polling if not, and across a lost connection.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::Code;

use super::connection::Connection;
use super::failure::{Failure, Result};
use super::printer::Printer;
use crate::a2a_client::{self, Method};
use crate::pb::stream_response::Payload;
use crate::pb::{StreamResponse, SubscribeToTaskRequest, TaskState};

pub const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a server may be away, as in a restart, before the command gives up.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// Any terminal or interrupted state.
    ClientIsNeeded,
    TaskEnds,
}

impl Until {
    pub fn is_met(self, state: TaskState) -> bool {
        state.is_terminal() || (self == Self::ClientIsNeeded && state.is_interrupted())
    }
}

/// Whether the server has refused an operation that it does not offer, and done nothing.
pub fn is_unsupported(failure: &Failure) -> bool {
    matches!(failure, Failure::Refused(status) if a2a_client::is_unsupported(status))
}

/// Whether the connection or the server went away.
pub fn is_outage(failure: &Failure) -> bool {
    match failure {
        Failure::Refused(status) => status.code() == Code::Unavailable,
        failure => matches!(failure, Failure::Lost(_)),
    }
}

pub async fn follow(
    connection: &Connection,
    id: &str,
    until: Until,
    printer: &mut Printer,
) -> Result<()> {
    let mut lost_at = None;
    loop {
        match catch_up(connection, id, until, printer, &mut lost_at).await {
            Ok(()) if until.is_met(printer.state()) => return Ok(()),
            Ok(()) => {}
            Err(failure) if is_outage(&failure) => {
                if lost_at.is_none() {
                    printer.progress("the connection is lost; trying again");
                }
                if lost_at.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(Failure::Call(format!(
                        "{failure}; the task may still run, and `{}` follows it",
                        printer.hint("watch", "ID")
                    )));
                }
            }
            Err(failure) => return Err(failure),
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Shows the task as it is, and then its updates if it can stream them. Any answer clears `lost_at`.
async fn catch_up(
    connection: &Connection,
    id: &str,
    until: Until,
    printer: &mut Printer,
    lost_at: &mut Option<Instant>,
) -> Result<()> {
    printer.snapshot(connection.get_task(id).await?)?;
    *lost_at = None;
    if until.is_met(printer.state()) {
        return Ok(());
    }
    let request = SubscribeToTaskRequest {
        tenant: connection.tenant.clone(),
        id: id.to_owned(),
    };
    let followed = async {
        let mut stream = connection.stream(Method::SubscribeToTask, request).await?;
        let mut links = Links::default();
        while !until.is_met(printer.state())
            && let Some(event) = stream.next().await?
        {
            links.show(connection, event, printer).await?;
        }
        Ok(links)
    };
    match followed.await {
        // The task has just ended, or the agent does not stream. The next `GetTask` tells which.
        Err(failure @ Failure::Refused(_)) if !is_outage(&failure) => Ok(()),
        result => result?.settle(connection, printer).await,
    }
}

/// The artifacts of one stream that came as links, because of `--inline-bytes`.
///
/// A link gives what its artifact holds when it is fetched, and that may be more than the event meant, or nothing.
#[derive(Default)]
pub struct Links {
    artifact_ids: HashSet<String>,
    /// One of them has changed since, so the events may not add up to the task.
    are_outdated: bool,
}

impl Links {
    /// Gives the printer an event, with content in place of its links.
    pub async fn show(
        &mut self,
        connection: &Connection,
        mut event: StreamResponse,
        printer: &mut Printer,
    ) -> Result<()> {
        let (task_id, artifacts) = match &mut event.payload {
            Some(Payload::Task(task)) => (&task.id, &mut task.artifacts[..]),
            Some(Payload::ArtifactUpdate(it)) => (&it.task_id, it.artifact.as_mut_slice()),
            _ => return printer.event(event),
        };
        for artifact in artifacts {
            self.are_outdated |= self.artifact_ids.contains(&artifact.artifact_id);
            match connection.inline_artifact(task_id, artifact).await {
                Ok(false) => {}
                Ok(true) => _ = self.artifact_ids.insert(artifact.artifact_id.clone()),
                // If the cause lasts, `settle` reports it.
                Err(_) => {
                    artifact.parts.clear();
                    self.are_outdated = true;
                }
            }
        }
        match event.payload {
            Some(Payload::Task(task)) => printer.snapshot(task),
            _ => printer.event(event),
        }
    }

    /// After the stream, reads the task again if the links have made that necessary.
    pub async fn settle(self, connection: &Connection, printer: &mut Printer) -> Result<()> {
        if self.are_outdated {
            let id = printer.task_id.borrow().clone();
            printer.snapshot(connection.get_task(&id).await?)?;
        }
        Ok(())
    }
}
