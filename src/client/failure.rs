//! Why a client command could not do its job, and the exit codes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::a2a_client::CallError;
use crate::outcome::Outcome;
use crate::pb::TaskState;

const USAGE: u8 = 2;
const CALL_FAILED: u8 = 6;
const PROGRAM_FAILED: u8 = 7;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("cannot reach {address}: {cause}; is a server running there? Name another with --addr")]
    Unreachable { address: String, cause: String },
    #[error("{}", describe(.0))]
    Refused(tonic::Status),
    /// The connection went away, or could not be made again.
    #[error("{0}")]
    Lost(CallError),
    #[error("{0}")]
    Call(String),
    #[error("cannot save {}: {cause}", path.display())]
    Save { path: PathBuf, cause: io::Error },
    #[error("cannot write the answer: {0}")]
    Stdout(io::Error),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Settings(problem) => Self::Usage(problem),
            CallError::Refused(status) => Self::Refused(status),
            CallError::Unreachable(_) | CallError::Broken(_) => Self::Lost(error),
            _ => Self::Call(error.to_string()),
        }
    }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        // A reader such as `head` has had enough, which needs no comment.
        if !matches!(&self, Self::Stdout(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            let _ = writeln!(io::stderr(), "error: {}", plain(&self.to_string()));
        }
        match self {
            Self::Usage(_) => USAGE.into(),
            _ => CALL_FAILED.into(),
        }
    }
}

fn describe(status: &tonic::Status) -> String {
    let mend = match status.code() {
        tonic::Code::Unauthenticated => " (give it with --token or A2AD_CLIENT_TOKEN)",
        _ => "",
    };
    format!("{:?}: {}{mend}", status.code(), status.message())
}

pub fn exit_code(outcome: &Outcome<'_>) -> ExitCode {
    ExitCode::from(match outcome.state() {
        TaskState::Completed if outcome.exit_code().is_some() => PROGRAM_FAILED,
        TaskState::Completed | TaskState::Submitted | TaskState::Working => 0,
        TaskState::Failed => 1,
        TaskState::Rejected => 3,
        TaskState::Canceled => 4,
        TaskState::InputRequired | TaskState::AuthRequired => 5,
        TaskState::Unspecified => CALL_FAILED,
    })
}

/// A server's or an agent's words, without anything that a terminal would act on.
pub fn plain(text: &str) -> String {
    let mut text = strip_ansi_escapes::strip_str(text.replace('\t', " "));
    text.retain(|character| character == '\n' || !character.is_control());
    text
}
