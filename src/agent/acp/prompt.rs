//! One `session/prompt`, from the request to its response.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use super::answer::Answer;
use super::connection::{Failure, Incoming, RpcError};
use super::permission::{Approve, Decision, Permission};
use super::progress::Progress;
use super::session::Session;
use super::{content, dialects, tool_call};
use crate::agent::{Turn, plain_text};
use crate::error::excerpt;
use crate::pb::{self, Message, WARNING_KEY};
use crate::task::{Ending, Reason};

const MAX_ERROR_BYTES: usize = 4000;
/// The kinds of tool that change something.
const ACTING_KINDS: [&str; 4] = ["edit", "delete", "move", "execute"];
const MAX_OPEN_PERMISSIONS: usize = 64;

/// Passes a prompt's updates to its task, and the client's answers and cancel to the agent.
pub struct Prompt<'a> {
    turn: &'a Turn,
    session: &'a mut Session,
    policy: Approve,
    progress: Progress,
    /// Tools may run side by side. The client is asked about the first, and the others wait.
    permissions: VecDeque<Permission>,
    /// The client's answer to the first of `permissions`.
    answer: Option<BoxFuture<'a, Option<Message>>>,
    has_denied: bool,
    /// Whether the agent has been sent `session/cancel`.
    is_canceled: bool,
    output: Answer<'a>,
    /// Set once the agent has marked the turn as failed, to what it has said since.
    error: Option<String>,
    /// The last notice that told of an error.
    error_notice: Option<String>,
    has_finished_a_tool: bool,
    /// The ids of the latest tool calls that the agent has asked about.
    asked: VecDeque<Value>,
    /// The title of a tool that has acted although the agent should have asked.
    unasked: Option<String>,
}

impl<'a> Prompt<'a> {
    pub fn new(turn: &'a Turn, session: &'a mut Session, policy: Approve) -> Self {
        Self {
            turn,
            session,
            policy,
            progress: Progress::default(),
            permissions: VecDeque::new(),
            answer: None,
            has_denied: false,
            is_canceled: false,
            output: Answer::new(turn),
            error: None,
            error_notice: None,
            has_finished_a_tool: false,
            asked: VecDeque::new(),
            unasked: None,
        }
    }

    /// After a stop, the agent has `patience` to respond.
    pub async fn run(mut self, blocks: Vec<Value>, patience: Duration) -> Result<Ending, Failure> {
        let turn = self.turn;
        if turn.is_stopped() {
            return Err(Failure::Stopped);
        }
        let mut params = json!({"sessionId": self.session.id()});
        params["prompt"] = blocks.into();
        self.session.connection.request("session/prompt", params)?;

        let halfway = async {
            turn.stopped().await;
            sleep(patience).await;
        };
        let response = tokio::select! {
            response = self.exchange() => response?,
            () = halfway => return Err(Failure::Stopped),
            () = turn.expired() => return Err(Failure::Stopped),
        };
        self.show_thought().await;
        self.cancel_permissions()?;
        self.finish(response).await
    }

    async fn exchange(&mut self) -> Result<Result<Value, RpcError>, Failure> {
        loop {
            let thought_due = OptionFuture::from(self.progress.thought_due().map(sleep_until));
            tokio::select! {
                biased;
                _ = self.turn.stopped(), if !self.is_canceled => self.cancel()?,
                Some(answer) = OptionFuture::from(self.answer.as_mut()) => self.take_answer(answer)?,
                Some(()) = thought_due => self.show_thought().await,
                incoming = self.session.connection.next() => match incoming? {
                    Incoming::Response(response) => return Ok(response),
                    Incoming::Update(params) => self.update(params).await?,
                    Incoming::Withdrawal(id) => self.withdraw(&id).await?,
                    Incoming::Permission { id, params } => self.request_permission(id, &params).await?,
                },
            }
        }
    }

    fn cancel(&mut self) -> Result<(), Failure> {
        self.is_canceled = true;
        let params = json!({"sessionId": self.session.id()});
        self.session.connection.notify("session/cancel", params)?;
        self.cancel_permissions()
    }

    fn cancel_permissions(&mut self) -> Result<(), Failure> {
        self.answer = None;
        for permission in self.permissions.drain(..) {
            self.session
                .connection
                .decide(&permission.request_id, None)?;
        }
        Ok(())
    }

    async fn update(&mut self, mut params: Value) -> Result<(), Failure> {
        if !params["update"].is_object() {
            return Err(Failure::Protocol(
                "a `session/update` has no `update`".into(),
            ));
        }
        // An agent may have sessions of its own, such as a subagent's.
        if params["sessionId"] != self.session.id() {
            return Ok(());
        }
        let mut update = params["update"].take();
        if update["sessionUpdate"] == "agent_thought_chunk" {
            self.progress
                .think(update["content"]["text"].as_str().unwrap_or_default());
            return Ok(());
        }
        self.show_thought().await;
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => {
                self.read_mark(&update);
                match (&mut self.error, update["content"]["text"].as_str()) {
                    (Some(error), Some(text)) if error.len() < MAX_ERROR_BYTES => {
                        *error += &format!("{text:.MAX_ERROR_BYTES$}")
                    }
                    (Some(_), _) => {}
                    (None, _) => self.output.add_chunk(&update).await?,
                }
            }
            Some("tool_call" | "tool_call_update") => {
                (update, _) = self.progress.complete_tool_call(update);
                self.output.add_tool_call(&update).await;
                let is_finished = update["status"] == "completed";
                self.has_finished_a_tool |= is_finished;
                let has_acted =
                    is_finished && ACTING_KINDS.iter().any(|kind| update["kind"] == *kind);
                if has_acted
                    && self.session.may_act_unasked
                    && !self.asked.contains(&update["toolCallId"])
                {
                    self.unasked = Some(tool_call::title(&update));
                }
            }
            Some("notice") if update["severity"] == "error" => {
                self.error_notice = update["title"].as_str().map(excerpt)
            }
            _ => self.read_mark(&update),
        }
        self.show(Progress::note(update)).await;
        Ok(())
    }

    /// Some agents end a failed turn like any other, and tell of the failure only in `_meta`.
    fn read_mark(&mut self, message: &Value) {
        if let Some(has_failed) = dialects::marks_failure(&message["_meta"]) {
            self.error = has_failed.then(|| self.error.take().unwrap_or_default());
        }
    }

    async fn show_thought(&mut self) {
        let thought = self.progress.take_thought();
        self.show(thought).await;
    }

    /// A note would set the state back to `WORKING`, so there is none while the client is asked.
    async fn show(&mut self, note: Option<Message>) {
        if let Some(note) = note.filter(|_| self.permissions.is_empty()) {
            self.turn.progress(note).await;
        }
    }

    async fn withdraw(&mut self, id: &Value) -> Result<(), Failure> {
        let Some(index) = self
            .permissions
            .iter()
            .position(|one| one.request_id == *id)
        else {
            return Ok(());
        };
        self.permissions.remove(index);
        if index == 0 {
            self.answer = None;
            self.turn
                .withdraw_question("The agent has taken its request back.".into())
                .await;
            self.ask(false);
        }
        self.session.connection.decide(id, None)
    }

    async fn request_permission(&mut self, id: Value, params: &Value) -> Result<(), Failure> {
        if self.is_canceled {
            return self.session.connection.decide(&id, None);
        }
        if self.permissions.len() == MAX_OPEN_PERMISSIONS {
            let cause = format!("it has over {MAX_OPEN_PERMISSIONS} permission requests open");
            return Err(Failure::Protocol(cause));
        }
        self.show_thought().await;
        let (call, changes) = self.progress.complete_tool_call(params["toolCall"].clone());
        self.asked.push_front(call["toolCallId"].clone());
        self.asked.truncate(MAX_OPEN_PERMISSIONS);
        let permission = Permission::new(id, call, changes, &params["options"])?;
        if let Some(decision) = permission.decide(self.policy) {
            let verb = if decision.is_allowed {
                "Allowed"
            } else {
                "Denied"
            };
            let sentence = format!("{verb} by --approve: {}", permission.title());
            self.show(Some(content::status(
                &sentence,
                json!({"optionId": decision.option_id}),
            )))
            .await;
            return self.tell(&permission, &decision);
        }
        self.permissions.push_back(permission);
        if self.answer.is_none() {
            self.ask(false);
        }
        Ok(())
    }

    fn ask(&mut self, is_repeated: bool) {
        self.answer = None;
        if let Some(permission) = self.permissions.front() {
            let question = permission.question(is_repeated);
            self.answer = Some(Box::pin(self.turn.wait_for_input(question)));
        }
    }

    /// `None` means that the turn is over.
    fn take_answer(&mut self, answer: Option<Message>) -> Result<(), Failure> {
        let Some(answer) = answer else {
            return self.cancel();
        };
        let decision = self
            .permissions
            .front()
            .and_then(|asked| asked.read_answer(&answer));
        if let Some(decision) = &decision
            && let Some(permission) = self.permissions.pop_front()
        {
            self.tell(&permission, decision)?;
        }
        self.ask(decision.is_none());
        Ok(())
    }

    fn tell(&mut self, permission: &Permission, decision: &Decision) -> Result<(), Failure> {
        self.has_denied |= !decision.is_allowed;
        self.session
            .connection
            .decide(&permission.request_id, decision.option_id.as_deref())
    }

    async fn finish(&mut self, response: Result<Value, RpcError>) -> Result<Ending, Failure> {
        let result = match response {
            // A stop decides the ending, and the output stays partial, whatever the agent says.
            _ if self.is_canceled => return Err(Failure::Stopped),
            Ok(result) => result,
            Err(error) if error.needs_login() => {
                return Err(Failure::NotLoggedIn(error, String::new()));
            }
            Err(error) => return Ok(Ending::failed(format!("The agent failed: {error}."))),
        };
        self.read_mark(&result);
        if let Some(error) = self.error.take() {
            return Ok(failed(&error));
        }
        Ok(match result["stopReason"].as_str() {
            Some("end_turn") => self.end_turn().await,
            Some("error") => failed(self.error_notice.as_deref().unwrap_or_default()),
            Some("refusal") => Ending::rejected("The agent refused to go on."),
            Some(limit @ ("max_tokens" | "max_turn_requests")) => {
                let explanation = format!(
                    "The agent stopped at its limit `{limit}`. Send a new task in this context to go on."
                );
                Ending::fault(Reason::Limit, explanation)
            }
            Some("cancelled") if self.has_denied => Ending::fault(
                Reason::Client,
                "The agent gave up, because a permission was denied.",
            ),
            Some("cancelled") => {
                return Err(Failure::Protocol(
                    "it said `cancelled`, but no one had canceled the task".into(),
                ));
            }
            _ => {
                let result = excerpt(&result.to_string());
                return Err(Failure::Protocol(format!(
                    "a prompt's response has no known `stopReason`: {result}"
                )));
            }
        })
    }

    /// A notice is advice, and does not decide how a turn ends. The exception is a turn that has nothing
    /// else to show, which would otherwise be an empty success.
    async fn end_turn(&mut self) -> Ending {
        let mut warnings = Vec::from_iter(self.turn.references_warning());
        warnings.extend(self.session.warning.take().map(str::to_owned));
        if let Some(notice) = self.error_notice.take().filter(|_| !self.output.has_begun) {
            if !self.has_finished_a_tool {
                return failed(&notice);
            }
            warnings.push(format!(
                "The agent used tools, gave no answer, and reported an error: {notice}"
            ));
        }
        warnings.extend(self.unasked.iter().map(|title| {
            format!("The agent used a tool without asking, as its own settings allow: {title:.200}")
        }));
        self.output.close().await;
        let warning = (!warnings.is_empty()).then(|| Message {
            metadata: pb::metadata(WARNING_KEY, true),
            ..plain_text(warnings.join("\n").as_bytes()).into()
        });
        Ending {
            message: warning.map(Box::new),
            ..Ending::completed()
        }
    }
}

fn failed(error: &str) -> Ending {
    let words = match error.trim() {
        "" => "it did not say why.",
        words => words,
    };
    Ending::failed(format!(
        "The agent failed: {}",
        plain_text(words.as_bytes())
    ))
}
