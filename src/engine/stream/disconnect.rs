//! `a2ad.cancelOnDisconnect`.

use std::sync::Arc;

use crate::engine::writer::{TaskWriter, log_failure, retry_while_unavailable};
use crate::store::Write;
use crate::task::{Command, Reason, TaskKey};

/// Cancels a task when it is dropped, as a call's future is when its client leaves. The default
/// guard does nothing.
#[derive(Default)]
pub struct DisconnectGuard(Option<Armed>);

struct Armed {
    writer: Arc<TaskWriter>,
    key: TaskKey,
}

impl DisconnectGuard {
    pub fn new(writer: &Arc<TaskWriter>, key: TaskKey, is_armed: bool) -> Self {
        Self(is_armed.then(|| Armed {
            writer: writer.clone(),
            key,
        }))
    }

    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for DisconnectGuard {
    fn drop(&mut self) {
        let Some(Armed { writer, key }) = self.0.take() else {
            return;
        };
        // There is no runtime while the process exits.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        runtime.spawn(async move {
            let write = Write::new(key, Command::Stop(Reason::Client));
            if let Err(error) = retry_while_unavailable(|| writer.write(&write)).await {
                log_failure("cancel the task of a client that left", &error);
            }
        });
    }
}
