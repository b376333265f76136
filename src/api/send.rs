//! The steps that a send goes through before the engine stores it.

use super::adapt::answers;
use super::authenticated::Authenticated;
use super::dispatch::{Binding, Dispatcher};
use crate::agent::labels;
use crate::delegation;
use crate::engine::{Accepted, CheckedSend, Scope};
use crate::error::Result;
use crate::pb::SendMessageRequest;

impl Dispatcher {
    /// Checks a send, reads the files that it links to, counts it toward `--rate`, and has the engine store it.
    pub(super) async fn accept(
        &self,
        caller: &Authenticated,
        scope: &Scope<'_>,
        request: Box<SendMessageRequest>,
        is_stream: bool,
    ) -> Result<Accepted> {
        let mut send = self.check_send(caller, scope, request, is_stream).await?;
        // This counts the files until they are stored.
        let _permit = self.read_linked_files(caller, scope, &mut send).await?;
        if !send.creates_task() {
            let parent = caller.turn.as_ref().map(|turn| turn.agent());
            return Box::pin(delegation::answer(&self.engine, scope, parent, send)).await;
        }
        let is_charged = self.charge_rate(scope, &mut send);
        let accepted = self.engine.accept(scope, send).await;
        let is_new = accepted.as_ref().is_ok_and(|one| !one.is_repeat);
        if is_charged
            && !is_new
            && let Some(rate) = &scope.agent.settings.rate
        {
            self.rates.refund(&scope.owner.caller, rate);
        }
        accepted
    }

    async fn check_send(
        &self,
        caller: &Authenticated,
        scope: &Scope<'_>,
        mut request: Box<SendMessageRequest>,
        is_stream: bool,
    ) -> Result<Box<CheckedSend>> {
        self.check_webhook(scope, &mut request).await?;
        let mut send = CheckedSend::new(scope, *request, is_stream)?;
        labels::remove_forged(&mut send.message.metadata);
        labels::remove_forged(&mut send.stored.details.metadata);
        match &caller.turn {
            Some(turn) => turn.claim(&self.engine, scope, &mut send).await?,
            None => answers::find_question(&self.engine, scope, &mut send).await?,
        }
        check_params(scope, &send)?;
        keep_scopes_for_children(scope, &mut send);
        rule_out_bare_reply(caller.binding, &mut send);
        Ok(send)
    }

    async fn check_webhook(
        &self,
        scope: &Scope<'_>,
        request: &mut SendMessageRequest,
    ) -> Result<()> {
        if let Some(configuration) = &mut request.configuration
            && let Some(config) = &mut configuration.task_push_notification_config
        {
            let path = "configuration.taskPushNotificationConfig.";
            self.webhooks.check(scope, config, path).await?;
        }
        Ok(())
    }

    /// Returns whether the send was counted. One that is over the rate still goes to the store, with its refusal: only the
    /// store knows whether it is a repeat, which costs nothing and must get its task.
    fn charge_rate(&self, scope: &Scope<'_>, send: &mut CheckedSend) -> bool {
        let rate = scope.agent.settings.rate.as_ref();
        let Some(rate) = rate.filter(|_| send.stored.refusal.is_none()) else {
            return false;
        };
        let charged = self.rates.charge(&scope.owner.caller, rate);
        send.stored.refusal = charged.err().map(Box::new);
        send.stored.refusal.is_none()
    }
}

/// Only a task's first message sets parameters. Data in an answer is the agent's to read.
fn check_params(scope: &Scope<'_>, send: &CheckedSend) -> Result<()> {
    if send.creates_task() && !scope.agent.settings.params.is_empty() {
        // The error lists the parameters, so it is only for a caller who may use the agent.
        scope.require_access()?;
        scope.agent.settings.params.values(&send.message.parts)?;
    }
    Ok(())
}

/// A turn's calls to other agents are checked against what its caller's JWT granted.
fn keep_scopes_for_children(scope: &Scope<'_>, send: &mut CheckedSend) {
    if !scope.agent.settings.may_call.is_empty() {
        send.stored.details.scopes.clone_from(&scope.call.scopes);
    }
}

/// An MCP call needs a task's id at once, so that its client can cancel the task or wait for it again.
fn rule_out_bare_reply(binding: Binding, send: &mut CheckedSend) {
    if !binding.is_a2a() {
        send.stored.may_reply = false;
    }
}
