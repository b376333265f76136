//! The one error table (§5.4), shared by every binding.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use http::StatusCode;
use tonic::Code;
use tonic_types::{ErrorDetails, StatusExt};

use crate::pb::TaskState;

const DOMAIN: &str = "a2a-protocol.org";
const RETRY_SECONDS: u32 = 1;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    TaskNotFound,
    TaskNotCancelable,
    PushNotSupported,
    UnsupportedOperation,
    ContentTypeNotSupported,
    /// Only A2A 0.3 uses this, where 1.0 has `UnsupportedOperation`.
    NoExtendedCard,
    ExtensionSupportRequired,
    VersionNotSupported,
    InvalidParams,
    MalformedJson,
    InvalidRequest,
    UnsupportedMediaType,
    MethodNotFound,
    MethodNotAllowed,
    Unauthenticated,
    /// A bearer token was given, and is no good.
    InvalidToken,
    Forbidden,
    InsufficientScope,
    TooLarge,
    Exhausted,
    /// A reader's place in a log is no longer stored.
    FellBehind,
    Unavailable,
    /// A call was accepted, and the server cannot follow its task any further.
    Interrupted,
    Internal,
}

/// How each binding spells an error.
pub struct Codes {
    pub reason: &'static str,
    pub grpc: Code,
    pub json_rpc: i32,
    pub http: StatusCode,
}

impl ErrorKind {
    #[rustfmt::skip]
    pub fn codes(self) -> Codes {
        use {Code::*, StatusCode as Http};
        let (reason, grpc, json_rpc, http) = match self {
            Self::TaskNotFound =>             ("TASK_NOT_FOUND",                  NotFound,           -32001, Http::NOT_FOUND),
            Self::TaskNotCancelable =>        ("TASK_NOT_CANCELABLE",             FailedPrecondition, -32002, Http::BAD_REQUEST),
            Self::PushNotSupported =>         ("PUSH_NOTIFICATION_NOT_SUPPORTED", FailedPrecondition, -32003, Http::BAD_REQUEST),
            Self::UnsupportedOperation =>     ("UNSUPPORTED_OPERATION",           FailedPrecondition, -32004, Http::BAD_REQUEST),
            Self::ContentTypeNotSupported =>  ("CONTENT_TYPE_NOT_SUPPORTED",      InvalidArgument,    -32005, Http::BAD_REQUEST),
            Self::NoExtendedCard =>           ("EXTENDED_AGENT_CARD_NOT_CONFIGURED", FailedPrecondition, -32007, Http::BAD_REQUEST),
            Self::ExtensionSupportRequired => ("EXTENSION_SUPPORT_REQUIRED",      FailedPrecondition, -32008, Http::BAD_REQUEST),
            Self::VersionNotSupported =>      ("VERSION_NOT_SUPPORTED",           FailedPrecondition, -32009, Http::BAD_REQUEST),
            Self::InvalidParams =>            ("INVALID_PARAMS",                  InvalidArgument,    -32602, Http::BAD_REQUEST),
            Self::MalformedJson =>            ("PARSE_ERROR",                     InvalidArgument,    -32700, Http::BAD_REQUEST),
            Self::InvalidRequest =>           ("INVALID_REQUEST",                 InvalidArgument,    -32600, Http::BAD_REQUEST),
            Self::UnsupportedMediaType =>     ("CONTENT_TYPE_NOT_SUPPORTED",      InvalidArgument,    -32005, Http::UNSUPPORTED_MEDIA_TYPE),
            Self::MethodNotFound =>           ("METHOD_NOT_FOUND",                NotFound,           -32601, Http::NOT_FOUND),
            Self::MethodNotAllowed =>         ("METHOD_NOT_ALLOWED",              InvalidArgument,    -32600, Http::METHOD_NOT_ALLOWED),
            Self::Unauthenticated =>          ("UNAUTHENTICATED",                 Unauthenticated,    -32000, Http::UNAUTHORIZED),
            Self::InvalidToken =>             ("UNAUTHENTICATED",                 Unauthenticated,    -32000, Http::UNAUTHORIZED),
            Self::InsufficientScope =>        ("PERMISSION_DENIED",               PermissionDenied,   -32000, Http::FORBIDDEN),
            Self::Forbidden =>                ("PERMISSION_DENIED",               PermissionDenied,   -32000, Http::FORBIDDEN),
            Self::TooLarge =>                 ("REQUEST_TOO_LARGE",               ResourceExhausted,  -32000, Http::PAYLOAD_TOO_LARGE),
            Self::Exhausted =>                ("RESOURCE_EXHAUSTED",              ResourceExhausted,  -32000, Http::TOO_MANY_REQUESTS),
            Self::FellBehind =>               ("RESOURCE_EXHAUSTED",              ResourceExhausted,  -32000, Http::TOO_MANY_REQUESTS),
            Self::Unavailable =>              ("UNAVAILABLE",                     Unavailable,        -32000, Http::SERVICE_UNAVAILABLE),
            Self::Interrupted =>              ("CALL_INTERRUPTED",                FailedPrecondition, -32000, Http::FAILED_DEPENDENCY),
            Self::Internal =>                 ("INTERNAL_ERROR",                  Internal,           -32603, Http::INTERNAL_SERVER_ERROR),
        };
        Codes { reason, grpc, json_rpc, http }
    }

    /// The value of `WWW-Authenticate`, as RFC 6750 has it.
    pub fn challenge(self) -> Option<&'static str> {
        match self {
            Self::Unauthenticated => Some("Bearer"),
            Self::InvalidToken => Some(r#"Bearer error="invalid_token""#),
            Self::InsufficientScope => Some(r#"Bearer error="insufficient_scope""#),
            _ => None,
        }
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
            field: None,
            task: None,
            retry_after_seconds: RETRY_SECONDS,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    field: Option<String>,
    /// With its state, if the task exists.
    task: Option<(String, Option<TaskState>)>,
    retry_after_seconds: u32,
}

impl Error {
    /// Gives `None` in place of the error for an unknown task.
    pub fn unless_not_found<T>(result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind == ErrorKind::TaskNotFound => Ok(None),
            result => result.map(Some),
        }
    }

    /// `problem` continues a sentence that starts with the field's name.
    pub fn invalid(field: impl Into<String>, problem: impl fmt::Display) -> Self {
        let field = field.into();
        ErrorKind::InvalidParams
            .error(format!("{field} {problem}"))
            .in_field(field)
    }

    pub fn task_not_found(id: impl fmt::Display) -> Self {
        let id = id.to_string();
        let id = excerpt(&id);
        let message = format!(
            "there is no task {id:?}; check the id and the tenant, or it may have been purged"
        );
        Self {
            task: Some((id, None)),
            ..ErrorKind::TaskNotFound.error(message)
        }
    }

    pub fn in_field(self, field: String) -> Self {
        Self {
            field: Some(field),
            ..self
        }
    }

    pub fn retry_after(self, delay: Duration) -> Self {
        Self {
            retry_after_seconds: delay.as_secs().try_into().unwrap_or(u32::MAX),
            ..self
        }
    }

    pub fn about_task(self, id: impl fmt::Display, state: TaskState) -> Self {
        Self {
            task: Some((id.to_string(), Some(state))),
            ..self
        }
    }

    /// For a call that was accepted, and then could not follow its task to the end.
    pub fn following(self, id: impl fmt::Display) -> Self {
        let error = Self {
            task: Some((id.to_string(), None)),
            ..self
        };
        match error.kind {
            ErrorKind::Unavailable => error.after_acceptance(),
            _ => error,
        }
    }

    /// Clients and meshes retry some codes by themselves, which would run an accepted message twice.
    /// This turns those into `CALL_INTERRUPTED`, for an error that [follows](Self::following) a task.
    pub fn after_acceptance(mut self) -> Self {
        if let (ErrorKind::Unavailable | ErrorKind::Exhausted, Some((id, _))) =
            (self.kind, &self.task)
        {
            // What comes after the cause is advice for another case.
            let cause = self.message.split(';').next().unwrap_or_default();
            self.message = format!(
                "{cause}; task {id} is stored, so get it or subscribe to it rather than send its message again"
            );
            self.kind = ErrorKind::Interrupted;
        }
        self
    }

    /// Only a call that was refused invites a retry: a send that has its task would run the work twice.
    pub fn retry_delay(&self) -> Option<Duration> {
        (matches!(self.kind, ErrorKind::Exhausted | ErrorKind::Unavailable) && self.task.is_none())
            .then_some(Duration::from_secs(self.retry_after_seconds.into()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let codes = error.kind.codes();
        let mut details = ErrorDetails::new();
        let mut metadata = HashMap::new();
        if let Some(delay) = error.retry_delay() {
            details.set_retry_info(Some(delay));
        }
        if let Some(field) = error.field {
            details.add_bad_request_violation(field, &error.message);
        }
        if let Some((id, state)) = error.task {
            metadata.insert("taskId".to_owned(), id);
            metadata
                .extend(state.map(|state| ("state".to_owned(), state.as_str_name().to_owned())));
        }
        details.set_error_info(codes.reason, DOMAIN, metadata);
        Self::with_error_details(codes.grpc, error.message, details)
    }
}

/// The start of a user's text, short enough to quote: gRPC errors travel in headers.
pub fn excerpt(text: &str) -> String {
    const MAX_BYTES: usize = 200;
    match text.len() {
        0..=MAX_BYTES => text.to_owned(),
        _ => format!("{}…", &text[..text.floor_char_boundary(MAX_BYTES)]),
    }
}

/// An error and its causes on one line.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accepted_send_never_ends_with_a_code_that_is_retried() {
        for kind in [ErrorKind::Unavailable, ErrorKind::Exhausted] {
            let error = kind
                .error("no room; try again")
                .following("t1")
                .after_acceptance();
            assert_eq!(error.kind.codes().grpc, Code::FailedPrecondition);
            assert!(error.message.starts_with("no room; task t1 is stored"));
            assert_eq!(error.retry_delay(), None);
        }
    }
}
