//! `a2ad.supersede`: stops the older tasks that a blocked one waits for, and queues it once they have all ended.

use std::sync::Arc;

use super::jobs::work_off;
use crate::engine::writer::TaskWriter;
use crate::error::{ErrorKind, Result};
use crate::store::{Job, JobKind, Signals};
use crate::task::{Command, Phase, TaskId};

pub async fn run(writer: Arc<TaskWriter>, signals: Arc<Signals>) {
    let handle = |job: Job| unblock(&writer, job.task());
    work_off(&*writer.store, &signals, JobKind::Unblock, handle).await;
}

async fn unblock(writer: &TaskWriter, id: TaskId) -> Result<()> {
    let key = writer.store.owner_of(id).await?.key(id);
    let head = writer.store.head(&key).await?.head;
    let Phase::Blocked { supersedes, .. } = &head.phase else {
        return Ok(());
    };
    let mut all_ended = true;
    for older in supersedes {
        let supersede = Command::Supersede { by: id };
        match writer.apply(&key.owner.key(*older), supersede).await {
            Ok(committed) => all_ended &= committed.task.head.is_finished(),
            Err(error) if error.kind == ErrorKind::TaskNotFound => {}
            Err(error) => return Err(error),
        }
    }
    writer.apply(&key, Command::Unblock { all_ended }).await?;
    Ok(())
}
