//! The operations that the client calls, and how each binding spells them.

/// Its `Debug` form is its name in gRPC and in 1.0's JSON-RPC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    SendMessage,
    SendStreamingMessage,
    GetTask,
    ListTasks,
    CancelTask,
    SubscribeToTask,
}

pub(super) struct Spelling {
    /// The names of its messages.
    pub request: &'static str,
    pub response: &'static str,
    pub verb: http::Method,
    pub route: &'static str,
    pub in_0_3: Option<&'static str>,
}

impl Method {
    /// 0.3's `tasks/resubscribe` is left out. It need not begin with the task, so what came just before it would be lost.
    #[rustfmt::skip]
    pub(super) fn spelling(self) -> Spelling {
        use http::Method as Verb;
        let (request, response, verb, route, in_0_3) = match self {
            Self::SendMessage =>          ("SendMessageRequest",     "SendMessageResponse", Verb::POST, "message:send",         Some("message/send")),
            Self::SendStreamingMessage => ("SendMessageRequest",     "StreamResponse",      Verb::POST, "message:stream",       Some("message/stream")),
            Self::GetTask =>              ("GetTaskRequest",         "Task",                Verb::GET,  "tasks/{id}",           Some("tasks/get")),
            Self::ListTasks =>            ("ListTasksRequest",       "ListTasksResponse",   Verb::GET,  "tasks",                None),
            Self::CancelTask =>           ("CancelTaskRequest",      "Task",                Verb::POST, "tasks/{id}:cancel",    Some("tasks/cancel")),
            Self::SubscribeToTask =>      ("SubscribeToTaskRequest", "StreamResponse",      Verb::POST, "tasks/{id}:subscribe", None),
        };
        Spelling { request, response, verb, route, in_0_3 }
    }

    pub(super) fn streams(self) -> bool {
        matches!(self, Self::SendStreamingMessage | Self::SubscribeToTask)
    }
}
