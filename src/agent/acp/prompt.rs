//! One `session/prompt`, from the request to its response.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use super::connection::{Failure, Incoming, RpcError};
use super::content;
use super::permission::{Approve, Decision, Permission};
use super::progress::Progress;
use super::session::Session;
use crate::agent::Turn;
use crate::error::excerpt;
use crate::pb::{Artifact, Message};
use crate::task::{Ending, Output, Reason};

const OUTPUT_ARTIFACT: &str = "output";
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
    has_output: bool,
    /// Which of the agent's messages the output ends with, if the agent names them.
    message_id: Option<String>,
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
            has_output: false,
            message_id: None,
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
        let update = params["update"].take();
        if update["sessionUpdate"] == "agent_thought_chunk" {
            self.progress
                .think(update["content"]["text"].as_str().unwrap_or_default());
            return Ok(());
        }
        self.show_thought().await;
        if update["sessionUpdate"] == "agent_message_chunk" {
            return self.write_chunk(&update).await;
        }
        let note = self.progress.note(update);
        self.show(note).await;
        Ok(())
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

    async fn write_chunk(&mut self, update: &Value) -> Result<(), Failure> {
        let block = &update["content"];
        let Some(text) = block["text"].as_str() else {
            let part = content::to_part(block).ok_or_else(|| {
                let block = excerpt(&block.to_string());
                Failure::Protocol(format!("a chunk's `content` cannot be read: {block}"))
            })?;
            let artifact = Artifact::new(OUTPUT_ARTIFACT, part);
            self.start_output().await;
            self.turn.chunk(artifact, false).await;
            return Ok(());
        };
        if text.is_empty() {
            return Ok(());
        }
        // What the agent says before a tool call and after it would otherwise run together.
        let previous = std::mem::replace(
            &mut self.message_id,
            update["messageId"].as_str().map(str::to_owned),
        );
        let is_new_message =
            previous.is_some() && self.message_id.is_some() && previous != self.message_id;
        let gap = if is_new_message { "\n\n" } else { "" };
        self.start_output().await;
        self.turn
            .append(Artifact::new(OUTPUT_ARTIFACT, [gap, text].concat()), false)
            .await;
        Ok(())
    }

    /// A retry sends the prompt again, so its answer replaces the earlier attempt's.
    async fn start_output(&mut self) {
        if !self.has_output && self.turn.attempt() > 1 {
            let artifact = Artifact::new(OUTPUT_ARTIFACT, "");
            self.turn
                .send(Output::JoinedChunk {
                    artifact,
                    last: false,
                    replaces: true,
                })
                .await;
        }
        self.has_output = true;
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
        let tool_call = self.progress.complete_tool_call(params["toolCall"].clone());
        let permission = Permission::new(id, tool_call, &params["options"])?;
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
            Err(error) if error.needs_login() => return Err(Failure::NotLoggedIn(error)),
            Err(error) => return Ok(Ending::failed(format!("The agent failed: {error}."))),
        };
        Ok(match result["stopReason"].as_str() {
            Some("end_turn") => {
                if self.has_output {
                    self.turn
                        .append(Artifact::new(OUTPUT_ARTIFACT, ""), true)
                        .await;
                }
                Ending::completed()
            }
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
}
