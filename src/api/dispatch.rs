//! What happens to every A2A call, whatever its binding: it is checked, handed to the engine and counted.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use prost::Message as _;
use tonic::Code;

use super::auth::Auth;
use super::authenticated::Authenticated;
use super::card::{Draft, Publisher};
use super::compose::Composer;
use super::{headers, reply};
use crate::budget::Budget;
use crate::delegation::{self, TurnTokens};
use crate::downloads::Links;
use crate::engine::{Call, Engine, Events, Method, Operation, Scope};
use crate::error::{ErrorKind, Result, excerpt};
use crate::metrics::Called;
use crate::overview::Overview;
use crate::pb::CancelTaskRequest;
use crate::rates::Rates;
use crate::spans::{self, Span, SpanKind};
use crate::task::snapshot::View;
use crate::webhooks::Webhooks;

/// A way to carry A2A over the network.
#[derive(Clone, Copy)]
pub enum Binding {
    Grpc,
    JsonRpc,
    Rest,
    #[cfg(feature = "mcp")]
    Mcp,
}

impl Binding {
    pub fn is_a2a(self) -> bool {
        matches!(self, Self::Grpc | Self::JsonRpc | Self::Rest)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::JsonRpc => "jsonrpc",
            Self::Rest => "rest",
            #[cfg(feature = "mcp")]
            Self::Mcp => "mcp",
        }
    }

    /// Puts a call's outcome in its span. JSON-RPC has a status code only for an error.
    fn record_outcome(self, span: &mut Span, error: Option<ErrorKind>) {
        let codes = error.map(ErrorKind::codes);
        if let Some(codes) = &codes {
            span.set("error.type", codes.reason);
            span.fail(codes.reason);
        }
        match (self, codes) {
            (Self::JsonRpc, None) => {}
            (Self::JsonRpc, Some(codes)) => span.set("rpc.status_code", codes.json_rpc),
            (_, codes) => {
                let code = codes.map_or(Code::Ok, |codes| codes.grpc);
                span.set("rpc.status_code", reply::code_name(code));
            }
        }
    }
}

/// An operation's result, encoded as protobuf.
pub enum Answer {
    One(Bytes),
    Stream(Events),
}

/// A binding calls [`authenticate`](Self::authenticate) before it reads a request's body,
/// [`dispatch`](Self::dispatch) with the operation that the body holds, and [`count`](Self::count)
/// however the call went.
pub struct Dispatcher {
    pub engine: Arc<Engine>,
    pub webhooks: Arc<Webhooks>,
    pub overview: Arc<Overview>,
    pub rates: Arc<Rates>,
    /// Set on the listener for turns, which takes no other credential.
    pub turn_tokens: Option<Arc<TurnTokens>>,
    pub auth: Arc<Auth>,
    pub publisher: Publisher,
    pub strict_version: bool,
    pub inline_bytes: Option<usize>,
    /// Counts large bodies, and the files that sends link to.
    pub requests: Arc<Budget>,
    pub composer: Composer,
    pub has_one_user: bool,
}

impl Dispatcher {
    pub async fn dispatch(&self, request: &Authenticated, operation: Operation) -> Result<Answer> {
        let answer = if spans::are_on() {
            self.run_in_span(request, operation).await?
        } else {
            self.run(request, operation).await?
        };
        self.while_authenticated(request, answer)
    }

    /// The engine gets the call's span in place of the client's, as the parent of what follows.
    async fn run_in_span(&self, request: &Authenticated, operation: Operation) -> Result<Answer> {
        let call = &request.call;
        let (name, parent, state) = (
            operation.method().name(),
            &call.traceparent,
            &call.tracestate,
        );
        let Some(mut span) =
            Span::start(name, SpanKind::Server, parent.as_deref(), state.as_deref())
        else {
            return self.run(request, operation).await;
        };
        let binding = request.binding;
        span.set("rpc.system.name", binding.name());
        span.set("rpc.method", format!("{}/{name}", crate::pb::SERVICE));
        if let Ok(agent) = self.engine.agents.find(operation.tenant()) {
            span.set("gen_ai.agent.name", &agent.settings.name);
            span.set("a2a.agent", &agent.settings.name);
        }
        if !call.caller.is_empty() {
            span.set("enduser.id", &call.caller);
        }
        let mut request = request.clone();
        request.call.traceparent = Some(span.traceparent());
        let answer = self.run(&request, operation).await;
        binding.record_outcome(&mut span, answer.as_ref().err().map(|error| error.kind));
        match answer? {
            // The span lasts as long as the stream.
            Answer::Stream(events) => {
                let events = events
                    .inspect_err(move |error| binding.record_outcome(&mut span, Some(error.kind)));
                Ok(Answer::Stream(Box::pin(events)))
            }
            answer => Ok(answer),
        }
    }

    async fn run(&self, request: &Authenticated, operation: Operation) -> Result<Answer> {
        let mut scope = if request.call.all_callers {
            self.operator_scope(&request.call, &operation).await?
        } else if let Some(scope) = self.approver_scope(&request.call, &operation).await? {
            scope
        } else {
            self.scope(&request.call, operation.tenant())?
        };
        // An operator or an approver gets no links, because fetching one as it stands would give 404.
        let is_own = !request.call.all_callers && scope.owner.caller == request.call.caller;
        if let Some(inline_bytes) = self.inline_bytes.filter(|_| is_own) {
            let address = request.address();
            let agent_url = self
                .publisher
                .agent_url(&scope.agent.settings.name, &address)?;
            scope.rewrite = Some(Arc::new(Links {
                agent_url,
                inline_bytes,
            }));
        }
        let scope = &scope;
        request.activate_extensions(scope);
        let (engine, webhooks) = (&self.engine, &self.webhooks);
        let adapt = |stream| Answer::Stream(request.deliver(scope, stream));
        let response = match operation {
            Operation::SendStreamingMessage(send) => {
                request.require_streaming(scope)?;
                let permit = engine.stream_permit(scope)?;
                let accepted = self.accept(request, scope, send, true).await?;
                return accepted.stream(permit).await.map(adapt);
            }
            Operation::SubscribeToTask(task) => {
                request.require_streaming(scope)?;
                return engine.subscribe(scope, *task).await.map(adapt);
            }
            Operation::SendMessage(send) => {
                let accepted = self.accept(request, scope, send, false).await?;
                let _wait = request.wait_for(scope, accepted.cursor.id);
                accepted.response().await
            }
            Operation::GetTask(task) => engine.get_task(scope, *task).await,
            Operation::ListTasks(query) => match &request.turn {
                Some(turn) => delegation::list_children(engine, scope, turn, *query).await,
                None => engine.list_tasks(scope, *query).await,
            },
            Operation::CancelTask(task) => self.cancel_tree(request, scope, *task).await,
            Operation::CreateTaskPushNotificationConfig(config) => {
                webhooks.create(scope, *config).await
            }
            Operation::GetTaskPushNotificationConfig(config) => webhooks.get(scope, *config).await,
            Operation::ListTaskPushNotificationConfigs(query) => webhooks.list(scope, *query).await,
            Operation::DeleteTaskPushNotificationConfig(config) => {
                webhooks.delete(scope, *config).await
            }
            Operation::GetExtendedAgentCard(_) => self.extended_card(scope, request),
        };
        response.map(Answer::One)
    }

    /// Cancels a task, and gives it once its descendants have ended too.
    async fn cancel_tree(
        &self,
        request: &Authenticated,
        scope: &Scope<'_>,
        task: CancelTaskRequest,
    ) -> Result<Bytes> {
        if let Some(turn) = &request.turn {
            turn.require_running()?;
        }
        let mut ended = self.engine.cancel_task(scope, task).await?;
        delegation::wait_for_descendants(&self.engine, scope, &ended.head).await?;
        ended.current_task(View::WHOLE).await
    }

    /// Runs `describe`, whose cost grows with the number of agents.
    pub async fn describe_agents<T>(&self, call: &Call, describe: impl FnOnce() -> T) -> T {
        const BYTES_PER_AGENT: usize = 4 << 10;
        let bytes = self.engine.agents.all().len() * BYTES_PER_AGENT;
        self.composer.convert(&call.caller, bytes, describe).await
    }

    /// `method` is `None` if the call failed before its method was known.
    pub fn count(&self, binding: Binding, method: Option<Method>, code: Code) {
        let labels = Called {
            binding: binding.name(),
            method: method.map_or("unknown", Method::name),
            code: reply::code_name(code),
        };
        self.engine.metrics.rpcs.get_or_create(&labels).inc();
    }

    /// The checks that every operation starts with.
    fn scope<'a>(&'a self, call: &'a Call, tenant: &str) -> Result<Scope<'a>> {
        self.check_version(call.version.as_deref())?;
        let scope = Scope::new(call, self.engine.agents.find(tenant)?)?;
        for extension in scope.agent.settings.card.declared_extensions() {
            if extension.required && !call.extensions.contains(&extension.uri) {
                let message = format!(
                    "the agent requires the extension {}; name it in the a2a-extensions header",
                    extension.uri
                );
                return Err(ErrorKind::ExtensionSupportRequired.error(message));
            }
        }
        Ok(scope)
    }

    /// An operator may read and cancel anyone's task, but may not speak for its owner.
    async fn operator_scope<'a>(
        &'a self,
        call: &'a Call,
        operation: &Operation,
    ) -> Result<Scope<'a>> {
        self.check_version(call.version.as_deref())?;
        let (act, id) = match operation {
            Operation::GetTask(request) => ("get", &request.id),
            Operation::SubscribeToTask(request) => ("watch", &request.id),
            Operation::CancelTask(request) => ("cancel", &request.id),
            _ => {
                return Err(ErrorKind::Forbidden.error(
                    "the header a2ad-all is only for GetTask, SubscribeToTask and CancelTask; leave it out",
                ));
            }
        };
        self.overview.owner_scope(call, act, id).await
    }

    pub(super) fn check_version(&self, version: Option<&str>) -> Result<()> {
        let asked = match version {
            None if !self.strict_version => return Ok(()),
            Some(version) if headers::is_version(version, "1.0") => return Ok(()),
            None => "a call with no version counts as 0.3, which".to_owned(),
            Some(version) => format!("version {:?}", excerpt(version)),
        };
        Err(ErrorKind::VersionNotSupported.error(format!(
            "{asked} is not supported; send the header a2a-version: 1.0"
        )))
    }

    fn extended_card(&self, scope: &Scope<'_>, request: &Authenticated) -> Result<Bytes> {
        let draft = self.draft_extended_card(scope, request, false)?;
        Ok(self.publisher.message(draft)?.encode_to_vec().into())
    }

    /// `GetExtendedAgentCard` for the JSON bindings. A signature covers a card's very JSON, so that is
    /// not made from the encoded card.
    pub fn extended_card_json(
        &self,
        request: &Authenticated,
        tenant: &str,
        may_speak_0_3: bool,
    ) -> Result<serde_json::Value> {
        let scope = self.scope(&request.call, tenant)?;
        request.activate_extensions(&scope);
        self.publisher
            .json(self.draft_extended_card(&scope, request, may_speak_0_3)?)
    }

    fn draft_extended_card(
        &self,
        scope: &Scope<'_>,
        request: &Authenticated,
        may_speak_0_3: bool,
    ) -> Result<Draft> {
        scope.require_access()?;
        let agent = &scope.agent.settings;
        let Some(card) = &agent.extended_card else {
            return Err(ErrorKind::UnsupportedOperation
                .error("this agent has no extended card; use its public card"));
        };
        let address = request.address();
        let mut reader = self.publisher.reader(&agent.name, &address);
        reader.endpoint.chunks = request.chunks;
        reader.may_speak_0_3 = may_speak_0_3;
        self.publisher
            .draft(&agent.name, &agent.published(card), reader)
    }
}
