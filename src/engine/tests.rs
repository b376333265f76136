//! The scheduler, the turn runner, the timers and the webhook dispatcher, on paused time. They get
//! the memory store, a fake agent and a fake receiver of webhooks.

mod trees;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message as _;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::stream::Cursor;
use super::*;
use crate::agent::{Access, Agent, AgentKind, AgentSettings, Naming, Turn};

use crate::pb::{Artifact, Message, Task, TaskPushNotificationConfig, TaskState};
use crate::store::{self, Limits, Location, Signals};
use crate::task::snapshot::View;
use crate::task::{ClientMessage, Command, Ending, Owner, SECOND, TaskId, TaskKey, WebhookBody};
use crate::webhooks::{PostError, WebhookSender, Webhooks};

const GRACE: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);
const CHATTER: usize = 12;

/// What was said, and how many seconds after the start.
#[derive(Clone)]
struct Journal {
    started: Instant,
    entries: Arc<Mutex<Vec<(String, f64)>>>,
}

impl Journal {
    fn note(&self, text: &str) {
        self.entries
            .lock()
            .push((text.to_owned(), self.started.elapsed().as_secs_f64()));
    }

    fn seconds_of(&self, text: &str) -> Vec<u64> {
        let entries = self.entries.lock();
        entries
            .iter()
            .filter(|(noted, _)| noted == text)
            .map(|(_, seconds)| *seconds as u64)
            .collect()
    }
}

/// Writes a chunk and works for a minute. Its message says how it takes a cancel.
impl Agent for Journal {
    async fn run(&self, turn: Turn) -> Ending {
        let text = turn.message().text();
        self.note(&text);
        turn.chunk(Artifact::new("output", "so far"), false).await;
        for number in (0..CHATTER).filter(|_| text == "chatters") {
            turn.artifact(Artifact::new(&number.to_string(), "more"))
                .await;
        }
        if text == "locks" {
            assert!(turn.lock().await);
        }
        tokio::select! {
            () = sleep(MINUTE) => Ending::completed(),
            _ = turn.canceled(), if text != "ignores" => Ending::canceled(),
        }
    }
}

/// Takes what is posted to `up`, and to `slow` after nine seconds. It refuses the rest.
#[tonic::async_trait]
impl WebhookSender for Journal {
    async fn check(&self, _: &TaskPushNotificationConfig, _: &str) -> crate::error::Result<()> {
        Ok(())
    }

    async fn post(
        &self,
        config: &TaskPushNotificationConfig,
        _: WebhookBody,
        event: &[u8],
    ) -> Result<(), PostError> {
        self.note(&config.url);
        match config.url.as_str() {
            "up" => Ok(()),
            "slow" => {
                self.note(&format!("{event:?}"));
                sleep(Duration::from_secs(9)).await;
                Ok(())
            }
            _ => Err(PostError::Status(http::StatusCode::BAD_GATEWAY)),
        }
    }
}

struct Parts {
    journal: Journal,
    engine: Arc<Engine>,
    _jobs: JoinSet<()>,
}

fn settings(max_running: usize) -> AgentSettings {
    AgentSettings {
        name: "fake".into(),
        naming: Naming::Given,
        show_stderr: true,
        kind: AgentKind::Rust,
        card: Default::default(),
        extended_card: None,
        params: Default::default(),
        access: Access::default(),
        may_call: Vec::new(),
        max_running,
        may_reply: false,
        cancel_grace: GRACE,
        task_timeout: None,
        input_timeout: None,
        dedupe: None,
        retries: 0,
        serial_contexts: false,
        context_history: 0,
        context_dir: None,
        homes: None,
        answer_by_context: false,
        max_running_per_caller: None,
        rate: None,
    }
}

impl Journal {
    fn agent(&self, max_running: usize) -> NewAgent {
        NewAgent {
            settings: settings(max_running),
            implementation: Box::new(self.clone()),
            keeps_counts: true,
        }
    }

    fn new() -> Self {
        Self {
            started: Instant::now(),
            entries: Arc::default(),
        }
    }
}

impl Parts {
    async fn start(max_running: usize) -> Self {
        let (journal, signals, bytes) = (Journal::new(), Arc::new(Signals::new()), 1 << 20);
        let limits = Limits {
            max_tasks: 2000,
            max_tasks_per_caller: 2000,
            max_task_bytes: bytes,
            max_unfinished_bytes: 16 * bytes,
            retain_bytes: 16 * bytes,
            lease: SECOND,
        };
        let policy = Policy {
            retain: 3600 * SECOND,
            max_task_bytes: bytes,
            max_sending_bytes: 1 << 20,
            max_input_bytes: 1 << 20,
            max_streams: 10,
            drain: Duration::ZERO,
            lists_need_context: false,
        };
        let store = store::open(&Location::Memory, limits, signals.clone()).await;
        let engine = Engine::new(store.unwrap().shared(), signals, policy);
        let jobs = engine
            .start(Webhooks::new(engine.clone(), journal.clone()))
            .await;
        engine.set_agents(vec![journal.agent(max_running)]).await;
        Self {
            journal,
            engine,
            _jobs: jobs.unwrap(),
        }
    }

    fn has_free_slot(&self) -> bool {
        let agent = self.engine.agents.find("").unwrap();
        self.engine
            .scheduler
            .free_slot(&agent, &Arc::default())
            .is_some()
    }

    async fn queue(&self, text: &str, mut message: ClientMessage) -> TaskKey {
        let key = Owner {
            agent: "fake".into(),
            caller: "".into(),
        }
        .key(TaskId::now_v7());
        message.creates_task = true;
        message.message = Message::from(text).encode_to_vec().into();
        self.engine
            .writer
            .apply(&key, Command::Send(Box::new(message)))
            .await
            .unwrap();
        sleep(Duration::from_millis(1)).await;
        key
    }

    /// Waits for the task to end, and gives its state and the second in which it ended.
    async fn ending(&self, key: &TaskKey) -> (TaskState, u64) {
        let recipient = self.engine.recipient_for(&key.owner.caller);
        let mut cursor = Cursor::at_end(self.engine.store.head(key).await.unwrap(), recipient);
        cursor.skip(Until::TaskEnds).await.unwrap();
        let task = Task::decode(cursor.current_task(View::WHOLE).await.unwrap()).unwrap();
        assert_eq!(task.artifacts[0].parts, ["so far".into()]);
        (
            task.status.unwrap().state(),
            self.journal.started.elapsed().as_secs(),
        )
    }
}

#[tokio::test(start_paused = true)]
async fn queued_tasks_start_oldest_first_as_slots_come_free() {
    let parts = Parts::start(2).await;
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        parts.queue(name, ClientMessage::default()).await;
    }
    assert!(!parts.has_free_slot());
    sleep(4 * MINUTE).await;
    assert_eq!(
        names.map(|name| parts.journal.seconds_of(name)),
        [[0], [0], [60], [60], [120]]
    );
    assert!(parts.has_free_slot());
}

#[tokio::test(start_paused = true)]
async fn a_closed_scheduler_starts_nothing_more() {
    let parts = Parts::start(1).await;
    let running = parts.queue("running", ClientMessage::default()).await;
    parts.queue("queued", ClientMessage::default()).await;
    parts.engine.draining().cancel();
    assert!(parts.engine.scheduler.admit(false).is_none());
    assert_eq!(parts.ending(&running).await, (TaskState::Completed, 60));
    sleep(MINUTE).await;
    assert_eq!(parts.journal.seconds_of("queued"), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_the_turn_at_once_or_when_the_grace_is_over() {
    for (text, seconds) in [("obeys", 0), ("ignores", GRACE.as_secs())] {
        let parts = Parts::start(1).await;
        let key = parts.queue(text, ClientMessage::default()).await;
        parts
            .engine
            .writer
            .apply(&key, Command::Cancel(crate::task::Reason::Client))
            .await
            .unwrap();
        assert_eq!(parts.ending(&key).await, (TaskState::Canceled, seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_cancels_a_turn_but_waits_for_its_lock() {
    for (text, ending) in [
        ("obeys", (TaskState::Canceled, 30)),
        ("locks", (TaskState::Completed, 60)),
    ] {
        let parts = Parts::start(1).await;
        let message = ClientMessage {
            timeout: Some(30 * SECOND),
            ..ClientMessage::default()
        };
        let key = parts.queue(text, message).await;
        assert_eq!(parts.ending(&key).await, ending);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_cuts_off_even_a_locked_turn_at_its_deadline() {
    let parts = Parts::start(2).await;
    let obeys = parts.queue("obeys", ClientMessage::default()).await;
    let locks = parts.queue("locks", ClientMessage::default()).await;
    parts
        .engine
        .runner
        .stop_all(Instant::now() + Duration::from_secs(20));
    parts.engine.signals.wake_turns();
    assert_eq!(parts.ending(&obeys).await, (TaskState::Failed, 0));
    assert_eq!(parts.ending(&locks).await, (TaskState::Failed, 20));
    parts.engine.runner.idle().await;
    assert_eq!(parts.journal.started.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_never_answers_is_given_up_on_and_holds_up_no_other() {
    let parts = Parts::start(1).await;
    let config = |url: &str| TaskPushNotificationConfig {
        id: url.to_owned(),
        url: url.to_owned(),
        ..Default::default()
    };
    for url in ["down", "up"] {
        let message = ClientMessage {
            webhook: Some(crate::task::NewWebhook {
                config: config(url),
                body: WebhookBody::Update,
            }),
            timeout: Some(SECOND),
            ..ClientMessage::default()
        };
        parts.queue("obeys", message).await;
    }
    sleep(30 * MINUTE).await;
    // The pause doubles from a quarter of a second, up to a minute.
    assert_eq!(
        parts.journal.seconds_of("down"),
        [0, 0, 0, 1, 3, 7, 15, 31, 63, 123, 183, 243]
    );
    assert!(
        parts
            .journal
            .seconds_of("up")
            .iter()
            .all(|second| *second <= 1)
    );
    assert!(parts.journal.seconds_of("up").len() >= 2);
    assert!(
        parts
            .engine
            .metrics
            .render(crate::metrics::Format::Prometheus)
            .contains("result=\"given_up\",agent=\"fake\"} 1")
    );
    assert!(parts.engine.store.timers(1).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_slow_webhook_gets_each_update_once() {
    let parts = Parts::start(1).await;
    let config = TaskPushNotificationConfig {
        id: "slow".into(),
        url: "slow".into(),
        ..Default::default()
    };
    let message = ClientMessage {
        webhook: Some(crate::task::NewWebhook {
            config,
            body: WebhookBody::Update,
        }),
        ..ClientMessage::default()
    };
    parts.queue("chatters", message).await;
    sleep(30 * MINUTE).await;
    let entries = parts.journal.entries.lock();
    let posts: Vec<_> = entries
        .iter()
        .map(|(text, _)| text)
        .filter(|text| text.starts_with('['))
        .collect();
    let distinct: std::collections::HashSet<_> = posts.iter().collect();
    assert!(posts.len() > CHATTER, "{}", posts.len());
    assert_eq!(posts.len(), distinct.len());
    let seconds = entries
        .iter()
        .filter(|(text, _)| text == "slow")
        .map(|(_, second)| *second as u64);
    assert!(
        seconds.is_sorted_by(|first, second| first + 9 <= *second),
        "posts overlap"
    );
}

#[tokio::test(start_paused = true)]
async fn deliveries_that_wait_their_turn_cost_no_writes_and_all_arrive() {
    let parts = Parts::start(2000).await;
    let config = TaskPushNotificationConfig {
        id: "slow".into(),
        url: "slow".into(),
        ..Default::default()
    };
    let mut keys = Vec::new();
    for _ in 0..1100 {
        let message = ClientMessage {
            webhook: Some(crate::task::NewWebhook {
                config: config.clone(),
                body: WebhookBody::Task,
            }),
            ..ClientMessage::default()
        };
        keys.push(parts.queue("obeys", message).await);
    }
    let head = async || parts.engine.store.head(&keys[1099]).await.unwrap().head;
    let waiting = head().await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(
        (head().await, parts.journal.seconds_of("slow").len()),
        (waiting, 1024)
    );
    sleep(2 * MINUTE).await;
    assert!(parts.journal.seconds_of("slow").len() >= 2 * 1100);
    assert_eq!(parts.engine.store.timers(1).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_waits_to_supersede_is_woken_and_does_not_poll() {
    let parts = Parts::start(2).await;
    let older = parts.queue("locks", ClientMessage::default()).await;
    sleep(MINUTE / 4).await;
    let message = ClientMessage {
        supersedes: vec![older.id],
        ..ClientMessage::default()
    };
    let newer = parts.queue("newer", message).await;
    let head = async || parts.engine.store.head(&newer).await.unwrap().head;
    let blocked = head().await;
    sleep(MINUTE / 2).await;
    assert_eq!(head().await, blocked);
    assert_eq!(parts.ending(&newer).await, (TaskState::Completed, 120));
    assert_eq!(parts.journal.seconds_of("newer"), [60]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_is_replaced_finishes_its_turn_and_leaves_the_queue_to_the_new_one() {
    let (parts, successor) = (Parts::start(1).await, Journal::new());
    let running = parts.queue("running", ClientMessage::default()).await;
    let queued = parts.queue("queued", ClientMessage::default()).await;
    sleep(MINUTE / 2).await;
    parts.engine.set_agents(vec![successor.agent(1)]).await;
    assert_eq!(parts.ending(&running).await, (TaskState::Completed, 60));
    assert_eq!(parts.ending(&queued).await, (TaskState::Completed, 120));
    assert_eq!(parts.journal.seconds_of("queued"), [0; 0]);
    // The two share their one slot.
    assert_eq!(successor.seconds_of("queued"), [60]);
}
