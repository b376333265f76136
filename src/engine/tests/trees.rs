//! Seeded trees of tasks. The test plays every agent and every crash, and the engine does the stored jobs.

mod people;

use fastrand::Rng;

use super::*;
use crate::task::{Head, Output, Parent, Reason, Report};

const LEASE: u64 = 1;

struct Forest {
    parts: Parts,
    /// Each task, with its parent if it must end with it.
    tasks: Vec<(TaskKey, Option<TaskKey>)>,
    /// Each finished task as it was first seen.
    endings: std::collections::HashMap<TaskId, bytes::Bytes>,
    reports: u64,
}

fn new_task(agent: &str, random: &mut Rng) -> (TaskKey, ClientMessage) {
    let owner = Owner {
        agent: agent.into(),
        caller: "".into(),
    };
    let message = ClientMessage {
        creates_task: true,
        lease: Some(LEASE).filter(|_| random.u8(..5) > 0),
        retries: random.u32(..2),
        timeout: (random.u8(..5) == 0).then(|| random.i64(1..20) * SECOND),
        ..ClientMessage::default()
    };
    (owner.key(TaskId::now_v7()), message)
}

impl Forest {
    /// A refusal is an outcome like any other.
    async fn apply(&self, key: &TaskKey, command: Command) -> bool {
        self.parts.engine.writer.apply(key, command).await.is_ok()
    }

    async fn head(&self, key: &TaskKey) -> Option<Arc<Head>> {
        Some(self.parts.engine.store.head(key).await.ok()?.head)
    }

    async fn report(&mut self, key: &TaskKey, output: Output) {
        self.reports += 1;
        let report = Report {
            lease: LEASE,
            number: self.reports,
            outputs: vec![output],
            input_timeout: None,
            known_memo: None,
        };
        self.apply(key, Command::Report(report)).await;
    }

    async fn plant(parts: Parts, root: TaskKey, message: ClientMessage) -> Self {
        let forest = Self {
            parts,
            tasks: vec![(root.clone(), None)],
            endings: Default::default(),
            reports: 0,
        };
        forest.apply(&root, Command::Send(message.into())).await;
        forest
    }

    async fn add_child(&mut self, key: &TaskKey, agent: &str, random: &mut Rng) {
        let ((mut child, mut message), outlives) = (new_task(agent, random), random.u8(..8) == 0);
        child.owner.caller = key.owner.caller.clone();
        message.parent = Some(Box::new(Parent {
            key: key.clone(),
            lease: LEASE,
            message_digest: child.id.into_bytes().into(),
            outlives,
        }));
        let is_made = self.apply(&child, Command::Send(message.into())).await;
        let siblings = self.head(key).await.unwrap().children.clone();
        assert_eq!(
            is_made,
            siblings.iter().any(|one| one.task_id() == child.id)
        );
        assert_eq!(is_made, self.head(&child).await.is_some());
        if is_made {
            self.tasks.push((child, (!outlives).then(|| key.clone())));
        }
    }

    /// The server that runs `key`'s turn is lost, and the next one starts.
    async fn crash(&mut self, key: &TaskKey) {
        self.parts._jobs.shutdown().await;
        self.apply(key, Command::Orphan).await;
        let (engine, journal) = (self.parts.engine.clone(), self.parts.journal.clone());
        let jobs = engine.start(Webhooks::new(engine.clone(), journal)).await;
        self.parts._jobs = jobs.unwrap();
    }

    async fn step(&mut self, random: &mut Rng) {
        let key = self.tasks[random.usize(..self.tasks.len())].0.clone();
        match random.u8(..24) {
            0..7 => self.add_child(&key, "other", random).await,
            13 => {
                _ = self
                    .apply(&key, Command::Cancel(crate::task::Reason::Client))
                    .await
            }
            14 => self.report(&key, Output::Lock).await,
            15 => self.report(&key, Output::Unlock).await,
            16 => self.report(&key, Output::End(Ending::completed())).await,
            17 => {
                self.report(&key, Output::End(Ending::input_required("?")))
                    .await
            }
            18 => _ = self.apply(&key, Command::Send(Default::default())).await,
            19 => _ = self.apply(&key, Command::Start { lease: LEASE }).await,
            20 => _ = self.apply(&key, Command::Stop(Reason::Shutdown)).await,
            21 if random.u8(..4) == 0 => self.crash(&key).await,
            _ => sleep(Duration::from_millis(random.u64(..2000))).await,
        }
    }

    async fn check_endings(&mut self, seed: u64) {
        for (key, _) in &self.tasks {
            if self.head(key).await.is_some_and(|head| head.is_finished()) {
                let mut permit = crate::budget::Permit::unlimited();
                let task = self
                    .parts
                    .engine
                    .store
                    .task(key, &mut permit)
                    .await
                    .unwrap();
                assert_eq!(
                    *self.endings.entry(key.id).or_insert(task.clone()),
                    task,
                    "seed {seed}"
                );
            } else {
                assert!(!self.endings.contains_key(&key.id), "seed {seed}");
            }
        }
    }

    /// Every lock is let go, and every agent that is told to stop does.
    async fn settle(&mut self) {
        for (key, _) in self.tasks.clone() {
            sleep(Duration::from_secs(30)).await;
            self.report(&key, Output::Unlock).await;
            if self
                .head(&key)
                .await
                .is_some_and(|head| head.final_stop().is_some())
            {
                self.report(&key, Output::End(Ending::canceled())).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_descendant_outlasts_its_parent_and_no_task_ends_twice() {
    let (mut bound, mut spared) = (0, 0);
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let (root, message) = new_task("root", &mut random);
        let mut forest = Forest::plant(Parts::start(1).await, root, message).await;
        for _ in 0..100 {
            forest.step(&mut random).await;
            forest.check_endings(seed).await;
        }
        forest.settle().await;
        forest.check_endings(seed).await;
        for (key, parent) in &forest.tasks {
            let Some(head) = forest.head(key).await else {
                continue;
            };
            if parent
                .as_ref()
                .is_some_and(|parent| forest.endings.contains_key(&parent.id))
            {
                assert!(head.is_finished(), "seed {seed}: {head:?}");
                bound += 1;
            } else if let Some(task) = forest.endings.get(&key.id) {
                let message = Task::decode(task.clone()).unwrap().status.unwrap().message;
                assert!(
                    !format!("{message:?}").contains("\"parent\""),
                    "seed {seed}"
                );
            } else {
                spared += 1;
            }
        }
    }
    assert!(bound > 100 && spared > 20, "{bound} {spared}");
}
