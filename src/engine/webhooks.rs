//! The four operations on a task's push notification configs.

use bytes::Bytes;
use prost::Message as _;

use super::scope::Scope;
use super::{Call, Engine};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::{
    DeleteTaskPushNotificationConfigRequest, GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    TaskPushNotificationConfig,
};
use crate::task::{Command, TaskKey};

impl Engine {
    pub async fn create_webhook(
        &self,
        call: &Call,
        mut config: TaskPushNotificationConfig,
    ) -> Result<Bytes> {
        let scope = self.scope(call, &config.tenant)?;
        let key = push_key(&scope, &config.task_id)?;
        // An unknown task is the first thing to report, and should not cost a name lookup.
        self.command(&key, Command::Look).await?;
        if config.id.is_empty() {
            config.id = uuid::Uuid::new_v4().to_string();
        }
        let config = self.checked_hook(&scope, config, "").await?;
        self.command(&key, Command::AddWebhook(Box::new(config.clone())))
            .await?;
        let config = TaskPushNotificationConfig {
            task_id: key.id.to_string(),
            ..config
        };
        Ok(without_secrets(config).encode_to_vec().into())
    }

    pub async fn get_webhook(
        &self,
        call: &Call,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<Bytes> {
        let key = push_key(&self.scope(call, &request.tenant)?, &request.task_id)?;
        let id = required_id(request.id)?;
        let head = self.command(&key, Command::Look).await?.head;
        let state = head.state();
        let hook = head
            .webhooks
            .into_iter()
            .find(|hook| hook.config.id == id)
            .ok_or_else(|| {
                let message = format!(
                    "task {} has no webhook {:?}; list its configs to see their ids",
                    key.id,
                    excerpt(&id)
                );
                ErrorKind::TaskNotFound
                    .error(message)
                    .about_task(key.id, state)
            })?;
        Ok(without_secrets(hook.config).encode_to_vec().into())
    }

    /// In the order of their ids. A page's token is the id of the next page's first config, after a marker.
    pub async fn list_webhooks(
        &self,
        call: &Call,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<Bytes> {
        const MARKER: &str = "from:";
        let key = push_key(&self.scope(call, &request.tenant)?, &request.task_id)?;
        let size = usize::try_from(request.page_size)
            .map_err(|_| Error::invalid("pageSize", "is below 0; use 0 for all"))?;
        let first = request
            .page_token
            .strip_prefix(MARKER)
            .or(request.page_token.is_empty().then_some(""));
        let first = first.ok_or_else(|| {
            Error::invalid(
                "pageToken",
                "is not valid; use the last page's nextPageToken",
            )
        })?;

        let hooks = self.command(&key, Command::Look).await?.head.webhooks;
        let mut configs: Vec<_> = hooks
            .into_iter()
            .map(|hook| without_secrets(hook.config))
            .collect();
        configs.retain(|config| *config.id >= *first);
        configs.sort_by(|a, b| a.id.cmp(&b.id));
        let later = configs.split_off(if size == 0 {
            configs.len()
        } else {
            size.min(configs.len())
        });
        let next_page_token = later
            .first()
            .map(|next| format!("{MARKER}{}", next.id))
            .unwrap_or_default();
        Ok(ListTaskPushNotificationConfigsResponse {
            configs,
            next_page_token,
        }
        .encode_to_vec()
        .into())
    }

    pub async fn delete_webhook(
        &self,
        call: &Call,
        request: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<Bytes> {
        let key = push_key(&self.scope(call, &request.tenant)?, &request.task_id)?;
        self.command(
            &key,
            Command::RemoveWebhook {
                id: required_id(request.id)?,
            },
        )
        .await?;
        Ok(Bytes::new())
    }

    /// `at` is the config's path in the request, with its final dot.
    pub(super) async fn checked_hook(
        &self,
        scope: &Scope<'_>,
        mut config: TaskPushNotificationConfig,
        at: &str,
    ) -> Result<TaskPushNotificationConfig> {
        scope.require_push()?;
        self.pusher.check(&config, at).await?;
        if config.id.is_empty() {
            // The same URL gives the same id, so a client that repeats its config in every send has one webhook.
            config.id =
                uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_URL, config.url.as_bytes()).to_string();
        }
        Ok(config)
    }
}

fn push_key(scope: &Scope<'_>, task_id: &str) -> Result<TaskKey> {
    scope.require_push()?;
    scope.key("taskId", task_id)
}

fn required_id(id: String) -> Result<String> {
    Some(id)
        .filter(|id| !id.is_empty())
        .ok_or_else(|| Error::invalid("id", "is missing; set it to a config's id"))
}

fn without_secrets(mut config: TaskPushNotificationConfig) -> TaskPushNotificationConfig {
    config.token.clear();
    config
        .authentication
        .iter_mut()
        .for_each(|auth| auth.credentials.clear());
    config
}
