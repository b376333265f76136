//! SIGHUP.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;

use crate::support::common::*;
use crate::support::fake_acp::Host;
use crate::support::fleet::on_every_store;
use crate::support::probes::{self, CARD};
use crate::support::shell::{all_gone, any_alive};

on_every_store!(a_task_sent_during_a_reload_gets_the_slot_that_comes_free);

const GAUGE: &str = "a2ad_config_last_reload_successful";
/// Answers with the file `version` as it was at its start. At `ask` it first waits for an answer, in its turn.
const WORKER: &str = r#"
echo $$ >>started; version=$(cat version)
while read -r line; do
  id=${line#*\"taskId\":\"}; id=${id%%\"*}
  say() { echo "{\"taskId\":\"$id\",$1}"; }
  case $line in *'"text":"ask"'*) say '"type":"status","state":"input_required","text":"?","wait":true'; read -r line ;; esac
  say '"type":"chunk","id":"output","text":"'$version'"'
  say '"type":"status","state":"completed"'
done"#;

fn start(file: &str) -> Server {
    let launch = Launch::new()
        .file("a2ad.toml", file)
        .file("worker.sh", WORKER)
        .file("version", "0");
    launch
        .file("tokens", format!("ann:{}\n", "ann".repeat(8)))
        .start(&["--config", "a2ad.toml"])
}

/// Returns once the reload has worked or failed.
pub async fn reload(server: &Server, file: &str) {
    let count = || {
        server
            .log()
            .lines()
            .filter(|line| line.contains("reloaded") || line.contains("could not reload"))
            .count()
    };
    let before = count();
    fs::write(server.path("a2ad.toml"), file).unwrap();
    server.signal(Signal::HUP);
    eventually("it has reloaded", async || (count() > before).then_some(())).await;
}

fn to(agent: &str, mut request: Value) -> Value {
    request["tenant"] = agent.into();
    request
}

#[tokio::test]
async fn agents_are_added_changed_and_removed() {
    let server = start("[agents.first]\ncommand = ['echo', 'old']\n[agents.gone]");
    let client = server.client();
    let asked = client.send(to("gone", say("ask"))).await.unwrap();
    let changed_at = probes::get(&server, CARD, &[]).await.headers["last-modified"].clone();
    let parent = format!(
        "may-call = ['first']\ncommand = ['{}', 'send', '--agent', 'first']",
        env!("CARGO_BIN_EXE_a2ad")
    );
    reload(&server, &format!("[agents.first]\ndescription = 'Changed'\ncommand = ['echo', 'new']\n[agents.added]\n{parent}")).await;

    assert_eq!(
        text(artifact(
            &client.send(to("added", say("hi"))).await.unwrap(),
            "output"
        )),
        "new\n"
    );
    let card = probes::get(
        &server,
        CARD,
        &[("if-modified-since", changed_at.to_str().unwrap())],
    )
    .await;
    assert_eq!(card.json()["description"], "Changed");
    assert!(
        client
            .send(to("gone", say("hi")))
            .await
            .unwrap_err()
            .message
            .contains("no longer served")
    );
    assert_eq!(
        probes::get(&server, &format!("/gone{CARD}"), &[])
            .await
            .status,
        404
    );
    assert_eq!(
        client
            .call("GetTask", to("gone", json!({"id": id(&asked)})))
            .await
            .unwrap(),
        asked
    );
    assert_eq!(
        state(
            &client
                .send(to("gone", say_to(id(&asked), "echo done")))
                .await
                .unwrap()
        ),
        "COMPLETED"
    );
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_the_servers_own_settings_wait_for_a_restart() {
    let agent = "[agents.a]\ncommand = ['sh', '-c', 'cat tokens || echo hidden']\n";
    let server = start(&format!("tokens = 'tokens'\n{agent}"));
    let (client, token) = (
        server.client().with_token(&"ann".repeat(8)),
        format!("Bearer {}", "ann".repeat(8)),
    );
    let gauge = async || {
        probes::get(&server, "/metrics", &[("authorization", &token)])
            .await
            .text
            .contains(&format!("{GAUGE} 1"))
    };
    for bad in [
        "[agents.a",
        "[agents.a]\ncommand = ['no-such-program']",
        "retain = 'soon'\n[agents.a]",
    ] {
        reload(&server, bad).await;
        assert!(!gauge().await);
        assert_eq!(
            text(artifact(&client.run("hi").await, "output")),
            "hidden\n"
        );
    }
    // The server still has its tokens, so its agent keeps the sandbox.
    reload(&server, &format!("retain = '1h'\n{agent}")).await;
    server.logs(&["need a restart", "retain,tokens"]).await;
    assert!(gauge().await);
    assert_eq!(
        text(artifact(&client.run("hi").await, "output")),
        "hidden\n"
    );

    reload(
        &server,
        &format!("tokens = 'tokens'\n{agent}allow-callers = ['bob']"),
    )
    .await;
    assert_eq!(
        client.send(say("hi")).await.unwrap_err().reason,
        "PERMISSION_DENIED"
    );
}

#[tokio::test]
async fn a_cut_file_never_puts_the_demo_in_a_commands_place() {
    let whole = "retain = '1h'\n[agents.count]\ncommand = ['wc', '-w']\n[agents.demo]\n";
    let server = start(whole);
    let client = server.client();
    let cuts = [
        "",
        "# only a comment\n",
        "retain = '1h'\n",
        "retain = '1h'\n[agents.count]\n",
        "retain = '1h'\n[agents.cou]\n",
        "[agents.demo]\n",
        &format!("{whole}[agents.tests]\ndescription = 'Runs the tests'\n"),
    ];
    for cut in cuts {
        reload(&server, cut).await;
        assert_eq!(probes::metric(&server, GAUGE).await, Some(0.0), "{cut:?}");
        assert_eq!(text(artifact(&client.run("a b").await, "output")), "2\n");
    }
    // Nor does it after the command has been removed.
    let other = "[agents.other]\ncommand = ['cat']\n";
    reload(&server, other).await;
    assert_eq!(probes::metric(&server, GAUGE).await, Some(1.0));
    reload(&server, &format!("{other}[agents.count]")).await;
    assert_eq!(probes::metric(&server, GAUGE).await, Some(0.0));
    reload(&server, &format!("{other}[agents.demo]")).await;
    assert_eq!(probes::metric(&server, GAUGE).await, Some(1.0));
}

#[tokio::test]
async fn an_empty_file_serves_nothing_and_lifts_no_rule() {
    let launch = Launch::new().file("a2ad.toml", "\n");
    let mut check = launch.same_place(a2ad());
    let ran = check.args(["check", "--config", "a2ad.toml"]).output();
    let stderr = String::from_utf8(ran.unwrap().stderr).unwrap();
    assert!(stderr.contains("a2ad.toml is empty"), "{stderr}");

    let launch = launch.file("a2ad.toml", "rate = '1/1h'");
    let server = launch.start(&["--config", "a2ad.toml", "--", "cat"]);
    server.client().run("first").await;
    reload(&server, "").await;
    let refusal = server.client().send(say("second")).await.unwrap_err();
    assert_eq!(refusal.reason, "RESOURCE_EXHAUSTED");
}

#[tokio::test]
async fn what_came_through_a_pipe_stays() {
    let launch = Launch::new().file("card.json", r#"{"description": "old"}"#);
    let files = [
        (
            "config",
            "command = ['wc', '-w']\ncard = 'card.json'".to_owned(),
        ),
        ("tokens", format!("ann:{}\n", "ann".repeat(8))),
    ];
    for (name, content) in files {
        let path = launch.path(name);
        let made = std::process::Command::new("mkfifo").arg(&path).status();
        assert!(made.unwrap().success());
        std::thread::spawn(move || fs::write(path, content).unwrap());
    }
    let server = launch.start(&["--config", "config", "--tokens", "tokens"]);
    fs::write(server.path("card.json"), r#"{"description": "new"}"#).unwrap();
    reload(&server, "").await;
    let card = probes::get(&server, CARD, &[]).await;
    assert_eq!(card.json()["description"], "new");
    let client = server.client().with_token(&"ann".repeat(8));
    assert_eq!(text(artifact(&client.run("a b").await, "output")), "2\n");
}

async fn a_task_sent_during_a_reload_gets_the_slot_that_comes_free(store: Store) {
    let (names, database) = (["a", "b", "c", "d", "e"], Database::new(store));
    let tables = names.map(|name| format!("[agents.{name}]\n")).concat();
    let file = format!("max-running = 1\n{tables}");
    let launch = Launch::new().file("a2ad.toml", &file);
    let server = launch.start(&["--config", "a2ad.toml", "--store", &database.url]);
    let client = server.client();
    let submit = |words| {
        let to_each = names.map(|name| client.submit(to(name, say(words))));
        async { futures_util::future::try_join_all(to_each).await.unwrap() }
    };
    for _ in 0..10 {
        let held = submit("hold").await;
        server.signal(Signal::HUP);
        let queued = submit("echo hi").await;
        reload(&server, &file).await;
        for (index, name) in names.into_iter().enumerate() {
            let [held, queued] = [&held, &queued].map(|ids| to(name, json!({"id": ids[index]})));
            client.call("CancelTask", held).await.unwrap();
            eventually("the queued task has run", async || {
                let task = client.call("GetTask", queued.clone()).await.unwrap();
                (state(&task) == "COMPLETED").then_some(())
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_callers_counts_outlive_the_settings() {
    let server = start("[agents.a]\nrate = '2/1h'");
    let client = server.client();
    client.hold().await;
    reload(
        &server,
        "[agents.a]\nrate = '2/2h'\nmax-running-per-caller = 1",
    )
    .await;
    let queued = client.submit(say("echo hi")).await.unwrap();
    assert_eq!(state(&client.get(&queued).await.unwrap()), "SUBMITTED");
    let refusal = client.send(say("echo third")).await.unwrap_err();
    assert_eq!(refusal.reason, "RESOURCE_EXHAUSTED");
    reload(&server, "[agents.a]").await;
    client.wait_for(&queued, "COMPLETED").await;
}

#[tokio::test]
async fn an_unchanged_acp_agent_keeps_its_processes() {
    let mut host = Host::on(
        Launch::new().file("a2ad.toml", ""),
        &["--config", "a2ad.toml"],
    );
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    reload(&host.server, "description = 'Another'").await;
    let task = host.submit("c", "again").await;
    let prompted = agent.prompted(task).await;
    host.complete(&mut agent, &prompted).await;
    assert_eq!(host.started().len(), 1);

    reload(&host.server, "env = { CHANGED = 'yes' }").await;
    all_gone(&agent.pids).await;
}

#[tokio::test]
async fn reloads_leave_at_most_twice_as_many_workers() {
    // It keeps each turn open until it gets the answer, which it passes on as the result.
    let worker = r#"echo $$ >>started
while read -r line; do
  id=${line#*\"taskId\":\"}; id=${id%%\"*}
  case $line in
    *'"text":"ask"'*) echo '{"taskId":"'$id'","type":"status","state":"input_required","text":"?","wait":true}' ;;
    *) echo '{"taskId":"'$id'","type":"status","state":"completed"}' ;;
  esac
done"#;
    let file = |version: u32| {
        let pool = "mode = 'jsonl'\nworkers = 1\nworker-concurrency = 20";
        format!("[agents.a]\n{pool}\ncommand = ['sh', 'worker.sh', '{version}']")
    };
    let server = start(&file(0));
    fs::write(server.path("worker.sh"), worker).unwrap();
    let started = || fs::read_to_string(server.path("started")).unwrap();
    let (client, mut asked) = (server.client(), Vec::new());
    for _ in 0..10 {
        asked.push(client.run("ask").await);
        reload(&server, &file(0)).await;
    }
    assert_eq!(started().lines().count(), 2);

    // An old worker must not run a new command's turn, so that waits for room.
    reload(&server, &file(1)).await;
    let waiting = client.submit(say("hi")).await.unwrap();
    server.logs(&["WARN", "twice as many as --workers"]).await;
    for task in asked.drain(2..) {
        client.answer(id(&task), "yes").await.unwrap();
    }
    assert_eq!(state(&client.get(&waiting).await.unwrap()), "WORKING");
    assert_eq!(started().lines().count(), 2);
    client.answer(id(&asked[0]), "yes").await.unwrap();
    client.wait_for(&waiting, "COMPLETED").await;
    assert_eq!(started().lines().count(), 3);
}

#[tokio::test]
async fn running_turns_keep_their_slots_across_a_reload() {
    let file = |slots: u32| format!("[agents.a]\nmax-running = {slots}");
    let server = start(&file(2));
    let client = server.client();
    let held = [client.hold().await, client.hold().await];
    reload(&server, &file(1)).await;
    let queued = client.submit(say("echo hi")).await.unwrap();
    client.cancel(&held[0]).await.unwrap();
    reload(&server, &file(1)).await;
    assert_eq!(state(&client.get(&queued).await.unwrap()), "SUBMITTED");
    reload(&server, &file(2)).await;
    client.wait_for(&queued, "COMPLETED").await;
}

/// Only root can list the descriptors of a server that hides from its agents. Since Linux 6.2, anyone can read their
/// number as the folder's size.
#[cfg(target_os = "linux")]
fn descriptors(server: &Server) -> usize {
    let folder = format!("/proc/{}/fd", server.pid());
    let count = match fs::read_dir(&folder) {
        Ok(entries) => entries.count(),
        Err(_) => fs::metadata(&folder).unwrap().len() as usize,
    };
    assert!(count > 0, "counting descriptors needs root or Linux 6.2");
    count
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_hundred_reloads_under_load_fail_no_call_and_leave_nothing_behind() {
    let file = "
        [agents.pool]
        mode = 'jsonl'
        workers = 4
        max-running = 3
        command = ['sh', 'worker.sh']
        [agents.cat]
        max-running = 1
        command = ['cat']
        [agents.demo]
        max-running = 2
        [agents.quiet]
        max-running = 1";
    let server = start(file);
    let (client, is_over) = (server.client(), AtomicBool::new(false));
    let held = client.submit(to("demo", say("hold"))).await.unwrap();
    // The first task of a command makes the server's temporary folder, whose lock then stays open.
    let at_first = descriptors(&server) + 1;
    let stream = client
        .stream("SubscribeToTask", to("demo", json!({"id": held})))
        .await
        .unwrap();
    let asked = client.run("ask").await;
    let first_worker = fs::read_to_string(server.path("started")).unwrap();

    let load = async |agent: &str, word: &str| {
        while !is_over.load(Ordering::Relaxed) {
            let events = client
                .stream("SendStreamingMessage", to(agent, say(word)))
                .await
                .unwrap()
                .rest()
                .await;
            let mut last = events.last().unwrap().clone();
            if word == "ask" {
                last = client.answer(id(&events[0]["task"]), "yes").await.unwrap();
            }
            assert_eq!(state(&last), "COMPLETED", "{last}");
        }
    };
    // Each agent gets more callers than it has slots.
    let crowd = |agent, word| futures_util::future::join_all([(); 3].map(|()| load(agent, word)));
    let reloads = async {
        for version in 1..=100 {
            fs::write(server.path("next"), version.to_string()).unwrap();
            fs::rename(server.path("next"), server.path("version")).unwrap();
            for agent in ["pool", "cat", "demo"] {
                let wait = format!("a2ad_oldest_waiting_seconds{{agent=\"{agent}\"}}");
                eventually(&format!("a task is queued at {agent}"), async || {
                    (probes::metric(&server, &wait).await? > 0.0).then_some(())
                })
                .await;
            }
            // Under load, the next send would make up for a lost wake-up. Nothing does at this agent.
            let holder = client.submit(to("quiet", say("hold"))).await.unwrap();
            let queued = client.submit(to("quiet", say("echo hi"))).await.unwrap();
            let [holder, queued] = [holder, queued].map(|id| to("quiet", json!({"id": id})));
            let get_queued = async || client.call("GetTask", queued.clone()).await.unwrap();
            reload(&server, file).await;
            assert_eq!(state(&get_queued().await), "SUBMITTED");
            client.call("CancelTask", holder).await.unwrap();
            eventually("the queued task has run", async || {
                (state(&get_queued().await) == "COMPLETED").then_some(())
            })
            .await;
        }
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(
        reloads,
        crowd("pool", "hi"),
        crowd("pool", "ask"),
        crowd("cat", "hi"),
        crowd("demo", "chunks 5 1")
    );

    assert_eq!(text(artifact(&client.run("hi").await, "output")), "100");
    assert!(any_alive(&first_worker));
    assert_eq!(
        text(artifact(
            &client.answer(id(&asked), "yes").await.unwrap(),
            "output"
        )),
        "0"
    );
    client
        .call("CancelTask", to("demo", json!({"id": held})))
        .await
        .unwrap();
    assert_eq!(state(stream.rest().await.last().unwrap()), "CANCELED");
    reload(&server, file).await;
    all_gone(&fs::read_to_string(server.path("started")).unwrap()).await;
    eventually("the descriptors are closed", async || {
        (descriptors(&server) <= at_first).then_some(())
    })
    .await;
}
