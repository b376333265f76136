//! A parent finishes as it began, whatever is reloaded meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rustix::process::Signal;

use super::*;
use crate::reload::reload;
use crate::support::fleet::on_every_store;

on_every_store!(reloads_and_drains_leave_no_task_waiting_beside_a_free_slot);

fn table(name: &str, options: &str) -> String {
    format!("[agents.{name}]\ncommand = ['sh', 'agent.sh']\n{options}\n")
}

#[tokio::test]
async fn a_parent_still_reaches_a_child_agent_that_was_renamed() {
    let family = Family::new(Store::Memory);
    let file = |parent: &str, child: &str| {
        // The server looks for agents that it can forget as often as a question times out.
        let options = format!("may-call = ['{child}']\ninput-timeout = '10ms'");
        table(parent, &options) + &table(child, &format!("allow-agents = ['{parent}']"))
    };
    let server = family.launch(&file("top", "old")).start(&[]);
    let client = server.client();
    let script =
        "echo >$SITE/started; await go; send old 'echo one'; await more; send old 'echo two'";
    let parent = client.submit(say(script)).await.unwrap();
    family.written("started").await;
    reload(&server, &file("top", "new")).await;
    family.release("go");
    reload(&server, &file("boss", "old")).await;
    family.release("more");
    assert_eq!(
        output(&reaches(&client, "top", &parent, "COMPLETED").await),
        "one\ntwo\n"
    );
}

#[tokio::test]
async fn turning_the_calls_around_is_no_deadlock() {
    let family = Family::new(Store::Memory);
    let file = |of_a: &str, of_b: &str| {
        let one = |name, calls| table(name, &format!("max-running = 1\nmay-call = [{calls}]"));
        one("a", of_a) + &one("b", of_b)
    };
    let server = family.launch(&file("'b'", "")).start(&[]);
    let client = server.client();
    let script = |own: &str, other: &str| {
        let script = format!("echo >$SITE/{own}; await go; send {other} 'echo {other}'");
        to(own, say(&script))
    };
    let old = client.submit(script("a", "b")).await.unwrap();
    family.written("a").await;

    // Without a circle, the old turn keeps its slot.
    reload(&server, &file("", "")).await;
    let queued = client.submit(say("true")).await.unwrap();
    assert_eq!(state(&client.get(&queued).await.unwrap()), "SUBMITTED");

    reload(&server, &file("", "'a'")).await;
    let new = client.submit(script("b", "a")).await.unwrap();
    family.written("b").await;
    family.release("go");
    assert_eq!(
        output(&reaches(&client, "a", &old, "COMPLETED").await),
        "b\n"
    );
    assert_eq!(
        output(&reaches(&client, "b", &new, "COMPLETED").await),
        "a\n"
    );
}

#[tokio::test]
async fn calls_between_serial_contexts_are_turned_around_only_once_the_old_turns_have_ended() {
    let family = Family::new(Store::Memory);
    let file = |of_a: &str, of_b: &str| {
        let one = |name, calls| table(name, &format!("may-call = [{calls}]"));
        format!(
            "serial-contexts = true\n{}{}",
            one("a", of_a),
            one("b", of_b)
        )
    };
    let server = family.launch(&file("'b'", "")).start(&[]);
    let client = server.client();
    let old = client.submit(say("await go")).await.unwrap();
    reload(&server, &file("", "'a'")).await;
    server.logs(&["could not reload", "leads back to a"]).await;
    family.release("go");
    client.wait_for(&old, "COMPLETED").await;
    reload(&server, &file("", "'a'")).await;
    let new = client.send(to("b", say("send a 'echo a'"))).await;
    assert_eq!(output(&new.unwrap()), "a\n");
}

/// A server whose tasks each wait for a gate, which the test opens at random.
struct Mix<'a> {
    family: &'a Family,
    server: Server,
    random: Rng,
    /// Each agent's `--max-running`.
    slots: BTreeMap<&'static str, usize>,
    /// The agent and the id of each task that the test has sent, by its gate's number.
    sent: Vec<(&'static str, String)>,
    open_questions: Vec<String>,
}

const MIXED: [&str; 5] = ["top", "plain", "serial", "asks", "demo"];

fn mixed_file(slots: &BTreeMap<&str, usize>) -> String {
    let max = |name: &str| format!("max-running = {}\n", slots[name]);
    let calls = "may-call = ['plain', 'serial', 'asks']";
    table("top", &(max("top") + calls))
        + &table("plain", &max("plain"))
        + &table("serial", &(max("serial") + "serial-contexts = true"))
        + "[agents.asks]\ncommand = ['sh', 'asks.sh']\nmode = 'jsonl'\n"
        + &max("asks")
        + "[agents.demo]\n"
        + &max("demo")
}

impl Mix<'_> {
    async fn send(&mut self) {
        let gate = self.sent.len();
        let agent = ["top", "top", "plain", "serial"][self.random.usize(..4)];
        let work = match self.random.u8(..3) {
            _ if agent != "top" => format!("await {gate}"),
            0 => format!("send plain 'await {gate}'; send plain true"),
            1 => format!("child=$(send asks go --detach); await {gate}; answer asks $child"),
            _ => format!(
                "send serial 'await {gate}' --context {gate} --detach; send serial true --context {gate}"
            ),
        };
        let script = format!("set -e; touch $SITE/began-{gate}; {work}; touch $SITE/done-{gate}");
        let mut request = to(agent, say(&script));
        if agent == "serial" {
            request["message"]["contextId"] = format!("shared-{}", self.random.u8(..2)).into();
        }
        let id = self.server.client().submit(request).await.unwrap();
        self.sent.push((agent, id));
    }

    async fn step(&mut self) {
        let client = self.server.client();
        match self.random.u8(..10) {
            0..4 => self.send().await,
            4 => {
                let asked = client.send(to("demo", say("ask"))).await.unwrap();
                self.open_questions.push(id(&asked).to_owned());
            }
            5 if let Some(id) = self.open_questions.pop() => {
                let ended = client.send(to("demo", say_to(&id, "echo yes"))).await;
                assert_eq!(state(&ended.unwrap()), "COMPLETED");
            }
            5..7 if !self.sent.is_empty() => {
                let gate = self.random.usize(..self.sent.len());
                self.family.release(&gate.to_string());
            }
            _ => {
                // A send races with one reload, and the second shows when both are over.
                self.server.signal(Signal::HUP);
                self.send().await;
                self.slots = MIXED.map(|name| (name, self.random.usize(1..3))).into();
                reload(&self.server, &mixed_file(&self.slots)).await;
            }
        }
    }

    /// Gives how many tasks then wait for a slot.
    async fn wait_until_the_slots_are_used(&self) -> usize {
        let (client, mut all_waiting) = (self.server.client(), 0);
        for agent in &MIXED[..4] {
            let look = async || {
                let query = json!({"tenant": agent, "pageSize": 100, "historyLength": 0});
                let page = client.call("ListTasks", query).await.unwrap();
                let (mut running, mut waiting) = (BTreeSet::new(), BTreeSet::new());
                for task in page["tasks"].as_array().into_iter().flatten() {
                    match state(task) {
                        "SUBMITTED" => _ = waiting.insert(task["contextId"].to_string()),
                        "WORKING" | "INPUT_REQUIRED" => {
                            _ = running.insert(task["contextId"].to_string())
                        }
                        ending => assert_eq!(ending, "COMPLETED", "{task}"),
                    }
                }
                // Only the serial agent has two tasks in a context.
                let ready = waiting.difference(&running).count();
                (ready == 0 || running.len() >= self.slots[agent]).then_some(ready)
            };
            all_waiting += eventually(
                &format!("no task waits beside a free slot of {agent}"),
                look,
            )
            .await;
        }
        all_waiting
    }

    /// Every turn that had begun finishes, with its children.
    async fn drain(&mut self) {
        self.server.signal(Signal::TERM);
        self.server.logs(&["shutting down"]).await;
        for gate in 0..self.sent.len() {
            self.family.release(&gate.to_string());
        }
        assert!(self.server.exited().await.success());
        for gate in 0..self.sent.len() {
            let has = |mark| {
                self.family
                    .site
                    .path()
                    .join(format!("{mark}-{gate}"))
                    .exists()
            };
            assert_eq!(has("began"), has("done"), "task {gate}");
        }
    }
}

async fn reloads_and_drains_leave_no_task_waiting_beside_a_free_slot(store: Store) {
    let seeds = std::env::var("TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    let mut most_waiting = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let family = Family::new(store);
        let start = |slots: &_| family.launch(&mixed_file(slots)).start(&["--drain=10m"]);
        let slots = MIXED.map(|name| (name, 1)).into();
        let mut mix = Mix {
            family: &family,
            server: start(&slots),
            random: Rng::with_seed(seed),
            slots,
            sent: Vec::new(),
            open_questions: Vec::new(),
        };
        for _ in 0..2 {
            for _ in 0..15 {
                mix.step().await;
                most_waiting = most_waiting.max(mix.wait_until_the_slots_are_used().await);
            }
            mix.drain().await;
            mix.server = start(&mix.slots);
            if store == Store::Memory {
                mix.open_questions.clear();
                continue;
            }
            for (agent, id) in &mix.sent {
                reaches(&mix.server.client(), agent, id, "COMPLETED").await;
            }
        }
    }
    assert!(most_waiting >= 3, "the queues stayed short: {most_waiting}");
}
