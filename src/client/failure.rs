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
    #[error("cannot reach {address}: {}", with_advice(.cause))]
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

/// Why there is no connection, and what may help. Only its text is left of a TLS error by now, and for most
/// faults of a certificate that is Rust's debug output.
fn with_advice(cause: &str) -> String {
    const BAD_CERTIFICATE: &str = "invalid peer certificate: ";
    let Some((_, fault)) = cause.split_once(BAD_CERTIFICATE) else {
        return format!("{cause}; is a server running there? Name another with --addr");
    };
    let is_any_of = |words: &[&str]| words.iter().any(|word| fault.contains(word));
    let advice = if is_any_of(&["not valid for name", "NotValidForName"]) {
        let names = fault.replace("DnsName(", "").replace("IpAddress(", "");
        let names = names.replace(')', "");
        format!("{names}; give the name that it has with --tls-name")
    } else if is_any_of(&["expired", "Expired", "not valid yet", "NotValidYet"]) {
        "it has expired or is not valid yet; renew it, or check this machine's clock".to_owned()
    } else if is_any_of(&["CaUsedAsEndEntity"]) {
        "it is an authority's (CA:TRUE), which no server may use; issue one with CA:FALSE, and trust it with --tls-ca".to_owned()
    } else if is_any_of(&["UnknownIssuer", "Signature"]) {
        "no trusted authority has signed it; give the authority's certificate, or a self-signed one itself, with --tls-ca".to_owned()
    } else {
        fault.to_owned()
    };
    format!("{BAD_CERTIFICATE}{advice}")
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
