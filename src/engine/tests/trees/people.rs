//! The same trees with questions, relays and approvers. What a turn would relay is worked out as the server does it,
//! and is stored some steps later, so it is often out of date. Answers take the server's own path.

use std::collections::HashMap;

use super::*;
use crate::agent::labels::ANSWERED_BY_KEY;
use crate::delegation::{self, TreeReader, next_relay};
use crate::pb::{self, Role, SendMessageConfiguration, SendMessageRequest};

const APPROVER: &str = "ann";
const OWNER: &str = "ci";

struct People {
    forest: Forest,
    reader: TreeReader,
    /// What each turn has worked out, and has not stored yet.
    pending: HashMap<TaskId, Output>,
    /// Tasks as people have read them while they asked. Each may be answered much later.
    seen: Vec<(TaskKey, Task)>,
    answers: JoinSet<()>,
}

impl People {
    async fn start(random: &mut Rng) -> Self {
        let parts = Parts::start(1).await;
        // With no slots, the engine starts no turn, and the test plays them all.
        let agent = |name: &str| {
            let mut agent = parts.journal.agent(0);
            agent.settings.name = name.into();
            agent.settings.card.default_input_modes = vec!["text/plain".into()];
            let approvers = (name == "deployer").then(|| APPROVER.to_owned());
            agent.settings.access.approvers.extend(approvers);
            agent
        };
        let agents = ["root", "other", "deployer"].map(agent);
        parts.engine.set_agents(agents.into()).await;
        let (mut root, message) = new_task("root", random);
        root.owner.caller = OWNER.into();
        let reader = TreeReader::new(&parts.engine);
        let forest = Forest::plant(parts, root, message).await;
        Self {
            forest,
            reader,
            pending: HashMap::new(),
            seen: Vec::new(),
            answers: JoinSet::new(),
        }
    }

    async fn task(&self, key: &TaskKey) -> Task {
        let task = self.reader.store.head(key).await.unwrap();
        self.reader.read(&task).await.unwrap()
    }

    async fn step(&mut self, random: &mut Rng) {
        let tasks = &self.forest.tasks;
        let key = tasks[random.usize(..tasks.len())].0.clone();
        match random.u8(..40) {
            0 => match random.u8(..6) {
                0 => {
                    _ = self
                        .forest
                        .apply(&key, Command::Cancel(Reason::Client))
                        .await
                }
                1 => self.forest.report(&key, Output::Lock).await,
                2 => self.forest.report(&key, Output::Unlock).await,
                _ => sleep(Duration::from_millis(random.u64(..2000))).await,
            },
            1 if random.u8(..4) == 0 => {
                self.pending.remove(&key.id);
                self.forest.crash(&key).await;
            }
            1..4 if tasks.len() < 6 => {
                let agent = ["other", "deployer"][random.usize(..2)];
                self.forest.add_child(&key, agent, random).await;
            }
            1..8 => {
                _ = self
                    .forest
                    .apply(&key, Command::Start { lease: LEASE })
                    .await
            }
            8..12 if *key.owner.agent != *"root" || random.u8(..8) == 0 => {
                let question = format!("question {}", self.forest.reports);
                let output = match random.bool() {
                    true => Output::End(Ending::input_required(question)),
                    false => Output::Waiting(TaskState::InputRequired, Some(question.into())),
                };
                self.forest.report(&key, output).await;
            }
            8..13 => {
                self.forest
                    .report(&key, Output::Working(Some("note".into())))
                    .await
            }
            13..28 => self.relay(key).await,
            28..34 => {
                let key = if random.bool() {
                    tasks[0].0.clone()
                } else {
                    key
                };
                let task = self.task(&key).await;
                if task.status.as_ref().unwrap().state().is_interrupted() {
                    self.seen.push((key, task));
                }
            }
            _ => self.answer(random),
        }
        sleep(Duration::from_millis(1)).await;
    }

    async fn relay(&mut self, key: TaskKey) {
        if let Some(output) = self.pending.remove(&key.id) {
            return self.forest.report(&key, output).await;
        }
        let head = self.forest.head(&key).await.unwrap();
        let children = Vec::from_iter(head.children.iter().map(|one| one.key(&key.owner)));
        let relay = next_relay(&self.reader, &key, &head, &children)
            .await
            .unwrap();
        if let Some(relay) = relay.filter(|_| head.turn().is_some()) {
            self.pending.insert(key.id, Output::Relay(relay.into()));
        }
    }

    /// Someone answers one of the latest questions that were read. The answer's text is the question's.
    fn answer(&mut self, random: &mut Rng) {
        let Some((key, task)) = self.seen.iter().rev().nth(random.usize(..3)).cloned() else {
            return;
        };
        let senders = [
            (OWNER, None),
            (OWNER, Some("root")),
            (APPROVER, None),
            (APPROVER, Some("root")),
        ];
        let (caller, parent) = senders[random.usize(..senders.len())];
        let status = task.status.unwrap();
        let request = SendMessageRequest {
            message: Some(Message {
                message_id: random.u64(..).to_string(),
                task_id: task.id,
                role: Role::User.into(),
                ..status.message.unwrap().text().into()
            }),
            metadata: pb::metadata("a2ad.answerTo", status.timestamp.unwrap().to_string()),
            configuration: Some(SendMessageConfiguration::default()),
            ..Default::default()
        };
        let engine = self.forest.parts.engine.clone();
        self.answers.spawn(async move {
            let call = Call {
                caller: caller.into(),
                ..Call::default()
            };
            let agent = engine.agents.find(&key.owner.agent).unwrap();
            let scope =
                match crate::approvals::scope(&engine, &call, agent.clone(), key.id, true).await {
                    Ok(scope) => scope.unwrap_or_else(|| Scope::new(&call, agent).unwrap()),
                    Err(_) => return,
                };
            let send = CheckedSend::new(&scope, request, false).unwrap();
            // A refusal is an outcome like any other.
            let _ = delegation::answer(&engine, &scope, parent, send).await;
        });
    }
}

#[tokio::test(start_paused = true)]
async fn each_answer_reaches_only_its_question_and_a_deployer_only_from_its_approver() {
    let (mut approved, mut relayed) = (0, 0);
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let mut people = People::start(&mut random).await;
        for _ in 0..300 {
            people.step(&mut random).await;
        }
        people.forest.check_endings(seed).await;
        while let Some(answered) = people.answers.try_join_next() {
            answered.unwrap();
        }
        for (key, _) in &people.forest.tasks {
            let history = people.task(key).await.history;
            let answers = history
                .windows(2)
                .filter(|pair| pair[1].role() == Role::User);
            for pair in answers {
                assert_eq!(pair[0].role(), Role::Agent, "seed {seed}");
                assert_eq!(pair[0].text(), pair[1].text(), "seed {seed}");
                let asker = crate::agent::labels::asking_agent(&pair[1]);
                relayed += usize::from(asker.is_some());
                if asker.unwrap_or(&key.owner.agent) == "deployer" {
                    let by_approver = crate::agent::labels::object([("caller", APPROVER)]);
                    let by = pb::entry(&pair[1].metadata, ANSWERED_BY_KEY);
                    assert_eq!(by, by_approver.kind.as_ref(), "seed {seed}");
                    approved += 1;
                }
            }
        }
    }
    assert!(approved > 30 && relayed > 30, "{approved} {relayed}");
}
