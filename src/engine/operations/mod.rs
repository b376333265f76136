//! The operations of A2A, as every binding hands them over.

mod checked_send;
mod lifecycle_options;
mod send;
mod tasks;

pub use self::checked_send::CheckedSend;
pub use self::lifecycle_options::status_time;
pub use self::send::Accepted;
use crate::pb;

/// Declares [`Method`] and [`Operation`] from one list, so that the two cannot differ.
macro_rules! operations {
    ($($name:ident($request:ident),)*) => {
        /// An operation's name.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method { $($name,)* }

        /// An operation with its request.
        pub enum Operation { $($name(Box<pb::$request>),)* }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// As `a2a.proto` and JSON-RPC spell it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }
        }

        impl Operation {
            pub fn method(&self) -> Method {
                match self { $(Self::$name(_) => Method::$name,)* }
            }

            /// The agent that the request names. Empty means the first.
            pub fn tenant(&self) -> &str {
                match self { $(Self::$name(request) => &request.tenant,)* }
            }
        }
    };
}

operations! {
    SendMessage(SendMessageRequest),
    SendStreamingMessage(SendMessageRequest),
    GetTask(GetTaskRequest),
    ListTasks(ListTasksRequest),
    CancelTask(CancelTaskRequest),
    SubscribeToTask(SubscribeToTaskRequest),
    CreateTaskPushNotificationConfig(TaskPushNotificationConfig),
    GetTaskPushNotificationConfig(GetTaskPushNotificationConfigRequest),
    ListTaskPushNotificationConfigs(ListTaskPushNotificationConfigsRequest),
    DeleteTaskPushNotificationConfig(DeleteTaskPushNotificationConfigRequest),
    GetExtendedAgentCard(GetExtendedAgentCardRequest),
}

impl Method {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|method| method.name() == name)
    }
}
