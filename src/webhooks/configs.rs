//! The four operations on a task's push notification configs.

use bytes::Bytes;
use prost::Message as _;
use uuid::Uuid;

use super::Webhooks;
use crate::engine::Scope;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::{
    DeleteTaskPushNotificationConfigRequest, GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    TaskPushNotificationConfig,
};
use crate::task::{Command, NewWebhook, TaskKey};

/// A page's token is this, and then the id of the page's first config.
const TOKEN_PREFIX: &str = "from:";

impl Webhooks {
    pub async fn create(
        &self,
        scope: &Scope<'_>,
        mut config: TaskPushNotificationConfig,
    ) -> Result<Bytes> {
        let key = task_key(scope, &config.task_id)?;
        // An unknown task is the first thing to report, and should not cost a name lookup.
        self.engine.store.head(&key).await?;
        if config.id.is_empty() {
            config.id = Uuid::new_v4().to_string();
        }
        self.check(scope, &mut config, "").await?;
        self.engine
            .writer
            .apply(
                &key,
                Command::AddWebhook(Box::new(NewWebhook {
                    config: config.clone(),
                    body: scope.call.webhook_body,
                })),
            )
            .await?;
        Ok(without_secrets(config).encode_to_vec().into())
    }

    pub async fn get(
        &self,
        scope: &Scope<'_>,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<Bytes> {
        let key = task_key(scope, &request.task_id)?;
        let id = required_id(request.id)?;
        let head = self.engine.store.head(&key).await?.head;
        let Some(webhook) = head.webhooks.iter().find(|webhook| webhook.config.id == id) else {
            let message = format!(
                "task {} has no webhook {:?}; list its configs to see their ids",
                key.id,
                excerpt(&id)
            );
            return Err(ErrorKind::TaskNotFound
                .error(message)
                .about_task(key.id, head.state()));
        };
        Ok(without_secrets(webhook.config.clone())
            .encode_to_vec()
            .into())
    }

    /// In the order of their ids.
    pub async fn list(
        &self,
        scope: &Scope<'_>,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<Bytes> {
        let key = task_key(scope, &request.task_id)?;
        let size = match usize::try_from(request.page_size) {
            Ok(0) => usize::MAX,
            Ok(size) => size,
            Err(_) => return Err(Error::invalid("pageSize", "is below 0; use 0 for all")),
        };
        let first_id = match request.page_token.strip_prefix(TOKEN_PREFIX) {
            Some(id) => id,
            None if request.page_token.is_empty() => "",
            None => {
                return Err(Error::invalid(
                    "pageToken",
                    "is not valid; use the last page's nextPageToken",
                ));
            }
        };

        let head = self.engine.store.head(&key).await?.head;
        let mut configs: Vec<_> = head
            .webhooks
            .iter()
            .map(|webhook| without_secrets(webhook.config.clone()))
            .collect();
        configs.retain(|config| config.id.as_str() >= first_id);
        configs.sort_by(|a, b| a.id.cmp(&b.id));
        let next_page_token = match configs.get(size) {
            Some(next) => format!("{TOKEN_PREFIX}{}", next.id),
            None => String::new(),
        };
        configs.truncate(size);
        let page = ListTaskPushNotificationConfigsResponse {
            configs,
            next_page_token,
        };
        Ok(page.encode_to_vec().into())
    }

    pub async fn delete(
        &self,
        scope: &Scope<'_>,
        request: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<Bytes> {
        let key = task_key(scope, &request.task_id)?;
        let id = required_id(request.id)?;
        self.engine
            .writer
            .apply(&key, Command::RemoveWebhook { id })
            .await?;
        Ok(Bytes::new())
    }

    /// Also gives the config an id. `path` is where it is in the request, with a final dot.
    pub async fn check(
        &self,
        scope: &Scope<'_>,
        config: &mut TaskPushNotificationConfig,
        path: &str,
    ) -> Result<()> {
        require_push(scope)?;
        self.sender.check(config, path).await?;
        if config.id.is_empty() {
            // The same URL gives the same id, so a client that repeats its config in every send has one webhook.
            config.id = Uuid::new_v5(&Uuid::NAMESPACE_URL, config.url.as_bytes()).to_string();
        }
        Ok(())
    }
}

fn require_push(scope: &Scope<'_>) -> Result<()> {
    match &scope.agent.settings.card.capabilities {
        Some(capabilities) if capabilities.push_notifications() => Ok(()),
        _ => Err(ErrorKind::PushNotSupported
            .error("this agent's card turns push off; use SubscribeToTask or GetTask")),
    }
}

fn task_key(scope: &Scope<'_>, task_id: &str) -> Result<TaskKey> {
    require_push(scope)?;
    scope.key("taskId", task_id)
}

fn required_id(id: String) -> Result<String> {
    if id.is_empty() {
        return Err(Error::invalid("id", "is missing; set it to a config's id"));
    }
    Ok(id)
}

fn without_secrets(mut config: TaskPushNotificationConfig) -> TaskPushNotificationConfig {
    config.token.clear();
    if let Some(authentication) = &mut config.authentication {
        authentication.credentials.clear();
    }
    config
}
