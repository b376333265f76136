//! Why a call has no answer, in the cases that tell whether it may have had an effect.

use http::StatusCode;
use serde_json::Value;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::error::{Error, ErrorKind, excerpt};

pub type Result<T> = std::result::Result<T, CallError>;

/// The errors that A2A gives a number and a reason of their own.
const KINDS: [ErrorKind; 9] = [
    ErrorKind::TaskNotFound,
    ErrorKind::TaskNotCancelable,
    ErrorKind::UnsupportedOperation,
    ErrorKind::ContentTypeNotSupported,
    ErrorKind::ExtensionSupportRequired,
    ErrorKind::VersionNotSupported,
    ErrorKind::InvalidParams,
    ErrorKind::InvalidRequest,
    ErrorKind::MalformedJson,
];
const METHOD_NOT_FOUND: i64 = -32601;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The target cannot be used as it was given.
    #[error("{0}")]
    Settings(String),
    /// There was no connection, so nothing was sent.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// Something listens there, but no way to an agent was found.
    #[error("{0}")]
    NoAgent(String),
    /// The server, or a proxy in front of it, answered with an error.
    #[error("{:?}: {}", .0.code(), .0.message())]
    Refused(Status),
    #[error("the call broke off: {0}")]
    Broken(String),
    #[error("the answer is not A2A: {0}")]
    Nonsense(String),
    #[error("the answer is too large")]
    TooLarge,
}

impl CallError {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(status) => Some(status.code()),
            _ => None,
        }
    }

    /// Whether the call is known to have changed nothing. An internal error or a gateway's may come after the work began.
    pub fn had_no_effect(&self) -> bool {
        match self {
            Self::Settings(_) | Self::Unreachable(_) | Self::NoAgent(_) => true,
            Self::Broken(_) | Self::Nonsense(_) | Self::TooLarge => false,
            Self::Refused(status) => match status.code() {
                Code::Unavailable => status.get_details_retry_info().is_some(),
                Code::FailedPrecondition => !has_reason(status, ErrorKind::Interrupted),
                Code::InvalidArgument
                | Code::NotFound
                | Code::PermissionDenied
                | Code::ResourceExhausted
                | Code::Unauthenticated
                | Code::Unimplemented => true,
                _ => false,
            },
        }
    }

    /// `error` is the member of that name in a JSON-RPC or a REST response, or null if there is none.
    pub(super) fn of_json(status: StatusCode, error: &Value) -> Self {
        let message = match error["message"].as_str().or(error.as_str()) {
            Some(message) => message[..message.floor_char_boundary(1000)].to_owned(),
            None => format!("the server answered {status}"),
        };
        let details = error["details"].as_array().or(error["data"].as_array());
        let reason = (details.into_iter().flatten()).find_map(|detail| detail["reason"].as_str());
        let number = error["code"].as_i64();
        // These share the number -32000, so only their reasons tell them apart.
        let of_a2ad = [
            ErrorKind::Unavailable,
            ErrorKind::Interrupted,
            ErrorKind::Exhausted,
            ErrorKind::TooLarge,
        ];
        let by_reason =
            (KINDS.into_iter().chain(of_a2ad)).find(|kind| Some(kind.codes().reason) == reason);
        let by_number =
            (KINDS.into_iter()).find(|kind| Some(kind.codes().json_rpc.into()) == number);
        if let Some(kind) = by_reason.or(by_number) {
            return Self::Refused(kind.error(message).into());
        }
        // An error in a stream comes after the status 200, and REST then gives the real one as its code.
        let in_stream = number.filter(|_| status.is_success());
        let code = match in_stream.unwrap_or(status.as_u16().into()) {
            400 | 413 | 415 | 422 => Code::InvalidArgument,
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            // A bare 404 may be a proxy's, and does not show that a task is gone.
            404 if error.is_object() && number != Some(METHOD_NOT_FOUND) => Code::NotFound,
            404 | 405 | 501 | METHOD_NOT_FOUND => Code::Unimplemented,
            429 => Code::ResourceExhausted,
            502..=504 => Code::Unavailable,
            _ => Code::Internal,
        };
        Self::Refused(Status::new(code, message))
    }
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        // Only a status that tonic has made of a fault below gRPC has a source.
        let Some(source) = std::error::Error::source(&status) else {
            let is_over_limit = status.code() == Code::OutOfRange
                && status.message().contains("message length too large");
            return match is_over_limit {
                true => Self::TooLarge,
                false => Self::Refused(status),
            };
        };
        let mut causes = std::iter::successors(Some(source), |error| error.source());
        match causes.any(|cause| cause.is::<tonic::ConnectError>()) {
            true => Self::Unreachable(root_cause(source)),
            false => Self::Broken(root_cause(source)),
        }
    }
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match error.is_connect() {
            true => Self::Unreachable(root_cause(&error)),
            false => Self::Broken(root_cause(&error)),
        }
    }
}

/// For what the JSON reader says of a response.
impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::TooLarge => Self::TooLarge,
            _ => Self::Nonsense(excerpt(&error.message)),
        }
    }
}

/// Whether the server has refused a stream and done nothing. Older servers say `UNIMPLEMENTED`, and
/// the same codes with another reason may be about a message that was accepted.
pub fn is_unsupported(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::FailedPrecondition | Code::Unimplemented
    ) && (status.get_details_error_info().is_none()
        || has_reason(status, ErrorKind::UnsupportedOperation))
}

fn has_reason(status: &Status, kind: ErrorKind) -> bool {
    let info = status.get_details_error_info();
    info.is_some_and(|info| info.reason == kind.codes().reason)
}

/// The layers above it only say "transport error".
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
