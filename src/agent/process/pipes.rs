//! A child's pipes. Each ends when the child's group has been killed, even if a process that left the group holds it.

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, Take};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::os::ReadEnd;
use crate::agent::{StderrTail, plain_text};

const STDERR_READ_BYTES: usize = 4096;
/// A longer line of stderr is logged in pieces.
const MAX_LOG_LINE_BYTES: usize = 16 << 10;

/// Dropping it closes the pipe.
pub struct Stdin {
    pub(super) pipe: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) killed: CancellationToken,
}

impl Stdin {
    /// False if no one will read any more.
    pub async fn write(&mut self, bytes: &[u8]) -> bool {
        matches!(
            self.killed
                .run_until_cancelled(self.pipe.write_all(bytes))
                .await,
            Some(Ok(()))
        )
    }

    /// Closes the pipe after the last line.
    pub async fn write_lines(mut self, mut lines: mpsc::UnboundedReceiver<Vec<u8>>) {
        let mut batch = Vec::new();
        while lines.recv_many(&mut batch, 64).await > 0 {
            let bytes = if batch.len() == 1 {
                batch.remove(0)
            } else {
                std::mem::take(&mut batch).concat()
            };
            if !self.write(&bytes).await {
                return;
            }
        }
    }
}

/// A child's stdout or stderr.
pub struct OutputPipe {
    pipe: Take<Box<dyn ReadEnd>>,
    /// `None` once the kill has been seen.
    killed: Option<CancellationToken>,
    _closed: DropGuard,
}

impl OutputPipe {
    /// Dropping it cancels `closed`.
    pub fn new(
        pipe: Box<dyn ReadEnd>,
        killed: &CancellationToken,
        closed: &CancellationToken,
    ) -> Self {
        Self {
            pipe: pipe.take(u64::MAX),
            killed: Some(killed.clone()),
            _closed: closed.clone().drop_guard(),
        }
    }

    /// Appends to `buffer`. False at the end.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> bool {
        if let Some(killed) = &self.killed {
            tokio::select! {
                biased;
                () = killed.cancelled() => {}
                read = self.pipe.read_buf(buffer) => return read.is_ok_and(|count| count > 0),
            }
            // All that the group wrote is in the pipe by now. What comes later is someone else's.
            let unread = self.pipe.get_ref().unread_bytes();
            self.pipe.set_limit(unread);
            self.killed = None;
        }
        self.pipe
            .read_buf(buffer)
            .await
            .is_ok_and(|count| count > 0)
    }

    /// Passes each line to `log`, and all that is written to `tail`.
    pub async fn read_stderr(mut self, tail: StderrTail, log: impl Fn(&str)) {
        let mut unlogged = Vec::with_capacity(STDERR_READ_BYTES);
        let mut is_open = true;
        while is_open {
            let known = unlogged.len();
            is_open = self.read(&mut unlogged).await;
            tail.push(&unlogged[known..]);
            let whole_lines = unlogged
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |at| at + 1);
            let can_wait = is_open && unlogged.len() - whole_lines < MAX_LOG_LINE_BYTES;
            let end = if can_wait {
                whole_lines
            } else {
                unlogged.len()
            };
            let text = plain_text(&unlogged[..end]);
            for line in text.lines().filter(|line| !line.is_empty()) {
                log(line);
            }
            unlogged.drain(..end);
        }
    }
}
