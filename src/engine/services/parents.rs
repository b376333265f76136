//! Stops the children of the tasks that are ending. The commit that decides a parent's end leaves a job for each child.

use std::sync::Arc;

use super::jobs::work_off;
use crate::engine::writer::TaskWriter;
use crate::error::{ErrorKind, Result};
use crate::store::{Job, JobKind, Signals};
use crate::task::{Command, Reason, TaskId};

pub async fn run(writer: Arc<TaskWriter>, signals: Arc<Signals>) {
    let handle = |job: Job| check_parent(&writer, job.task());
    work_off(&*writer.store, &signals, JobKind::CheckParent, handle).await;
}

/// Stops the child `id` if its parent is ending, or gone. A store may also hold a job for a child whose parent runs on.
async fn check_parent(writer: &TaskWriter, id: TaskId) -> Result<()> {
    let key = writer.store.owner_of(id).await?.key(id);
    let child = writer.store.head(&key).await?.head;
    // Only a child that ends with its parent gets this job. If its head names no parent, it is damaged, and must end too.
    if let Some(parent) = &child.parent {
        match writer.store.head(&parent.key(&key.owner)).await {
            Ok(parent) if !parent.head.is_ending() => return Ok(()),
            Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
            _ => {}
        }
    }
    if !child.is_ending() {
        writer.apply(&key, Command::Stop(Reason::Parent)).await?;
    }
    Ok(())
}
