//! One turn of `jsonl` mode, whether a process of its own or a worker is at the other end.

use std::pin::pin;

use tokio::sync::mpsc;

use super::Program;
use super::protocol::{AgentLine, LineError};
use super::server_lines;
use crate::agent::Turn;
use crate::budget::Permit;
use crate::offload;
use crate::task::{Ending, EndingKind, Output, Reason};

/// Lines parsed but not yet handed to the server, per turn. The budget bounds the large ones among them.
pub const LINES_AHEAD: usize = 16;

pub type FromAgent = mpsc::Receiver<(AgentLine, Permit)>;

/// Lines for a process. A turn adds one for itself, one per cancel, and one per lock or wait that the process
/// asked for; [`MAX_ANSWERS`] bounds those. So sending never waits, even if the process has stopped reading.
pub type ToAgent = mpsc::UnboundedSender<Vec<u8>>;

const MAX_ANSWERS: usize = 100_000;

/// Why a conversation is over.
pub enum ConversationEnd {
    /// The agent said how the turn ends.
    Ended(Ending),
    /// The agent wrote a bad line, and may still be at work.
    BadLine(Ending),
    /// There are no more lines.
    HungUp,
    /// The grace period is over.
    Expired,
}

/// Gives the process the turn, and passes lines both ways until the turn ends.
pub async fn converse(
    program: &Program,
    turn: &Turn,
    to: &ToAgent,
    from: &mut FromAgent,
) -> ConversationEnd {
    let id = &turn.message().task_id;
    // If the process is gone, `from` says so.
    let say = |line| {
        let _ = to.send(line);
    };
    match server_lines::turn_line(turn) {
        Ok(line) => say(line),
        Err(error) => {
            return ConversationEnd::Ended(Ending::fault(Reason::Protocol, error.message));
        }
    }

    let tell = async {
        while let Some(message) = turn.next_message().await {
            say(server_lines::message_line(&message));
        }
        say(server_lines::cancel_line(id, turn.stopped().await));
        std::future::pending().await
    };
    let listen = async {
        let (mut is_first, mut locks) = (true, 0);
        while let Some((line, permit)) = from.recv().await {
            let AgentLine {
                task_id,
                outputs,
                text,
                len,
            } = line;
            turn.channel.hold(permit);
            let bad_line =
                |cause: &str| ConversationEnd::BadLine(LineError::protocol(cause).ending(&text));
            let outputs = match outputs {
                Ok(_) if task_id.is_some_and(|named| named != *id) => {
                    return bad_line("its `taskId` is not this task's");
                }
                Ok(outputs) => outputs,
                Err(fault) => return ConversationEnd::BadLine(fault.ending(&text)),
            };
            match &outputs[..] {
                [Output::End(ending)] => {
                    let is_reply = ending.kind == EndingKind::Reply;
                    return if is_reply && !program.may_reply {
                        bad_line("a reply needs the option --may-reply")
                    } else if is_reply && !is_first {
                        bad_line("a reply must be the first line of a turn")
                    } else {
                        ConversationEnd::Ended(ending.clone())
                    };
                }
                [Output::Lock, ..] if locks == MAX_ANSWERS => {
                    let error = LineError {
                        reason: Reason::Limit,
                        cause: "the turn has taken too many locks".into(),
                    };
                    return ConversationEnd::BadLine(error.ending(&text));
                }
                [Output::Lock, memos @ ..] => {
                    locks += 1;
                    // A memo must not tell of a step that was refused.
                    if turn.lock().await {
                        turn.send_all(memos.to_vec()).await;
                        say(server_lines::locked_line(id));
                    }
                }
                // The channel checks and measures every value of the outputs.
                _ => offload::start(len, pin!(turn.send_all(outputs))).await,
            }
            is_first = false;
        }
        ConversationEnd::HungUp
    };
    tokio::select! {
        biased;
        () = turn.expired() => ConversationEnd::Expired,
        outcome = listen => outcome,
        never = tell => never,
    }
}
