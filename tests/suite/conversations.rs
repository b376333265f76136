//! Open questions, and what the tasks of one context share: a memo, a history, a folder, a line and a worker.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::support::common::*;
use crate::support::fleet::{Fleet, on_every_store};
use crate::support::shell::*;
use a2ad::pb::Artifact;
use a2ad::{Agent, Ending, Turn};
use futures_util::future::join_all;

const ASK: &str = r#"say '"type":"status","state":"input_required","wait":true,"text":"May I?"'"#;
const REMEMBER: &str = r#"say '"type":"status","state":"completed","contextMemo":"Ann"'"#;

on_every_store!(
    an_open_question_is_answered_or_canceled_through_any_replica,
    a_context_has_its_own_memo_history_and_folder,
    a_context_goes_with_its_last_task,
    a_bare_reply_keeps_the_memo,
    a_serial_context_has_one_turn_at_a_time_in_the_order_sent,
    turns_that_race_into_a_serial_context_never_overlap,
    a_new_task_supersedes_an_open_question,
    callers_take_turns_in_the_queue,
);

async fn an_open_question_is_answered_or_canceled_through_any_replica(store: Store) {
    let fleet = Fleet::start(store, &LONG_GRACE);
    let [here, there] = fleet.clients();
    let request = fleet.request(
        "",
        &format!("{ASK}; hear first; {ASK}; hear second; status canceled"),
    );
    let stream = here.stream("SendStreamingMessage", request).await.unwrap();
    let events = stream.rest().await;
    assert_eq!(state(events.last().unwrap()), "INPUT_REQUIRED");

    let id = id(&events[0]["task"]);
    let task = there.answer(id, "yes").await.unwrap();
    assert_eq!(state(&task), "INPUT_REQUIRED");
    assert_eq!(artifact(&task, "first")["parts"][0]["data"]["text"], "yes");
    let history: Vec<_> = task["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect();
    assert_eq!(history, ["go", "May I?", "yes", "May I?"]);

    let task = there.cancel(id).await.unwrap();
    assert_eq!(ending(&task), ("CANCELED", "client"));
    assert_eq!(
        artifact(&task, "second")["parts"][0]["data"]["type"],
        "cancel"
    );
}

async fn a_context_has_its_own_memo_history_and_folder(store: Store) {
    let fleet = Fleet::start(
        store,
        &["--context-history", "2", "--context-dir", "$SITE/all"],
    );
    let ([here, there], context) = (fleet.clients(), "../../a/b");
    let mut ids = Vec::new();
    let note = format!(r#"echo hello >"$A2A_CONTEXT_DIR/note"; {REMEMBER}"#);
    for script in [
        &note,
        "status failed",
        "chunk out hi",
        "status input_required",
    ] {
        let task = here.send(fleet.request(context, script)).await.unwrap();
        ids.push(task["id"].clone());
    }

    let turn = fleet.turn_line(&there, context).await;
    assert_eq!(turn["contextMemo"], "Ann");
    let earlier = turn["contextTasks"].as_array().unwrap();
    assert_eq!(
        earlier
            .iter()
            .map(|task| task["id"].clone())
            .collect::<Vec<_>>(),
        ids[1..3]
    );
    assert_eq!(text(artifact(&earlier[1], "out")), "hi");
    let folder = PathBuf::from(turn["contextDir"].as_str().unwrap());
    assert_eq!(folder.parent().unwrap(), fleet.path("all"));
    assert_eq!(
        folder.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    assert_eq!(
        std::fs::read_to_string(folder.join("note")).unwrap(),
        "hello\n"
    );

    for (client, context) in [
        (&fleet.client(1, "bob"), context),
        (&there, "other"),
        (&there, ""),
    ] {
        let other = fleet.turn_line(client, context).await;
        assert_eq!(
            (&other["contextMemo"], &other["contextTasks"]),
            (&Value::Null, &json!([]))
        );
        assert_ne!(other["contextDir"], turn["contextDir"]);
    }

    here.send(fleet.request("big", REMEMBER)).await.unwrap();
    let huge = format!(
        r#"say '"type":"status","state":"completed","contextMemo":"{}"'"#,
        "x".repeat(1 << 20)
    );
    let task = here.send(fleet.request("big", &huge)).await.unwrap();
    assert_eq!(ending(&task), ("FAILED", "limit"));
    assert_eq!(fleet.turn_line(&here, "big").await["contextMemo"], "Ann");
}

async fn purged(client: &Client, task: &Value) {
    eventually("the task is purged", async || {
        client.get(id(task)).await.err()
    })
    .await;
}

async fn a_context_goes_with_its_last_task(store: Store) {
    let fleet = Fleet::start(store, &["--retain", "100ms", "--context-dir", "$SITE/all"]);
    let [here, there] = fleet.clients();
    let waiting = here
        .send(fleet.request("c", "status input_required"))
        .await
        .unwrap();
    let read_only = format!(r#"cd "$A2A_CONTEXT_DIR"; mkdir -p a/b; chmod 500 a; {REMEMBER}"#);
    purged(
        &here,
        &here.send(fleet.request("c", &read_only)).await.unwrap(),
    )
    .await;
    let turn = fleet.turn_line(&there, "c").await;
    assert_eq!(turn["contextMemo"], "Ann");
    assert!(
        PathBuf::from(turn["contextDir"].as_str().unwrap())
            .join("a/b")
            .is_dir()
    );

    there.cancel(id(&waiting)).await.unwrap();
    let is_empty = async || {
        let mut entries = fleet.path("all").read_dir().unwrap().flatten();
        // A durable store leaves a file as its mark.
        entries.all(|entry| entry.path().is_file()).then_some(())
    };
    eventually("the folder is removed", is_empty).await;
    assert_eq!(
        fleet.turn_line(&there, "c").await["contextMemo"],
        Value::Null
    );
}

async fn a_bare_reply_keeps_the_memo(store: Store) {
    let fleet = Fleet::start(store, &["--may-reply"]);
    let [here, there] = fleet.clients();
    let request = fleet.request(
        "c",
        r#"say '"type":"reply","text":"hi","contextMemo":"Ann"'"#,
    );
    assert_eq!(
        text(&here.call("SendMessage", request).await.unwrap()["message"]),
        "hi"
    );
    assert_eq!(fleet.turn_line(&there, "c").await["contextMemo"], "Ann");
}

async fn a_serial_context_has_one_turn_at_a_time_in_the_order_sent(store: Store) {
    let fleet = Fleet::start(store, &["--serial-contexts"]);
    let clients = fleet.clients();
    let step =
        |name| format!(r#"await "$SITE/go"; echo {name} >>"$SITE/journal"; status completed"#);
    let asked = clients[0]
        .send(fleet.request("c", "status input_required"))
        .await
        .unwrap();
    let mut ids = Vec::new();
    for (index, name) in ["a", "b", "canceled", "answer", "d"]
        .into_iter()
        .enumerate()
    {
        let mut request = fleet.request("c", &step(name));
        if name == "answer" {
            request["message"]["taskId"] = id(&asked).into();
        }
        ids.push(clients[index % 2].submit(request).await.unwrap());
    }
    // Neither another context nor another caller's of the same name waits.
    fleet.turn_line(&clients[1], "other").await;
    fleet.turn_line(&fleet.client(1, "bob"), "c").await;
    assert_eq!(state(&clients[1].get(&ids[1]).await.unwrap()), "SUBMITTED");
    clients[1].cancel(&ids[2]).await.unwrap();

    fleet.release("go");
    clients[0].wait_for(&ids[4], "COMPLETED").await;
    assert_eq!(fleet.journal(), ["a", "b", "answer", "d"]);
}

async fn turns_that_race_into_a_serial_context_never_overlap(store: Store) {
    let fleet = Fleet::start(store, &["--serial-contexts"]);
    let clients = fleet.clients();
    let count = r#"field contextMemo; case $value in [0-9]*) ;; *) value=0 ;; esac
        say "\"type\":\"status\",\"state\":\"completed\",\"contextMemo\":\"$((value + 1))\"""#;
    let sends = (0..30).map(|index| clients[index % 2].send(fleet.request("c", count)));
    assert!(join_all(sends).await.iter().all(Result::is_ok));
    assert_eq!(fleet.turn_line(&clients[0], "c").await["contextMemo"], "30");
}

async fn a_new_task_supersedes_an_open_question(store: Store) {
    let fleet = Fleet::start(store, &["--serial-contexts"]);
    let [here, there] = fleet.clients();
    let ask = format!(r#"await "$SITE/go"; {ASK}; hear told; status canceled"#);
    // The new task comes before the question, and then after it.
    let first = here.submit(fleet.request("c", &ask)).await.unwrap();
    let second = there.submit(fleet.request("c", &ask)).await.unwrap();
    fleet.release("go");
    there.wait_for(&second, "INPUT_REQUIRED").await;
    let third = here
        .send(fleet.request("c", "status completed"))
        .await
        .unwrap();
    assert_eq!(state(&third), "COMPLETED");
    for id in [first, second] {
        let task = here.get(&id).await.unwrap();
        assert_eq!(ending(&task), ("CANCELED", "superseded"));
        assert_eq!(
            artifact(&task, "told")["parts"][0]["data"]["reason"],
            "superseded"
        );
    }
}

async fn callers_take_turns_in_the_queue(store: Store) {
    let fleet = Fleet::start(store, &["--max-running", "1"]);
    let [ann, bob] = ["ann", "bob"].map(|caller| fleet.client(0, caller));
    // On PostgreSQL the other replica's slot stays taken, so that one server sets the order.
    let holders = if store == Store::Postgres {
        vec!["go", "never"]
    } else {
        vec!["go"]
    };
    for (replica, gate) in holders.into_iter().enumerate() {
        let client = fleet.client(replica, "bob");
        let request = fleet.request("", &format!(r#"await "$SITE/{gate}""#));
        client
            .wait_for(&client.submit(request).await.unwrap(), "WORKING")
            .await;
    }
    for (client, name, count) in [(&ann, "a", 5), (&bob, "b", 2)] {
        for index in 1..=count {
            let script = format!(r#"echo {name}{index} >>"$SITE/journal""#);
            client.submit(fleet.request("", &script)).await.unwrap();
        }
    }
    fleet.release("go");
    let order = eventually("all have run", async || {
        Some(fleet.journal()).filter(|all| all.len() == 7)
    })
    .await;
    assert_eq!(order, ["a1", "b1", "a2", "b2", "a3", "a4", "a5"]);
    fleet.release("never");
}

async fn worker_of(shell: &Shell, context: &str) -> String {
    let request = in_context(shell, context, "chunk pid $$; status completed");
    text(artifact(&shell.client.send(request).await.unwrap(), "pid"))
}

#[tokio::test]
async fn a_context_stays_on_its_worker_and_a_serial_one_waits_for_it() {
    for is_serial in [false, true] {
        let serial = format!("--serial-contexts={is_serial}");
        // A task that may get a bare reply starts out hidden, and must still show while it waits.
        let shell = Shell::workers(&["--workers=2", "--max-running=3", "--may-reply", &serial]);
        let hold = async |context| {
            let request = in_context(&shell, context, "chunk pid $$");
            let id = shell.client.submit(request).await.unwrap();
            (shell.produced(&id, "pid").await, id)
        };
        let (first, held) = hold("a").await;
        let second = worker_of(&shell, "b").await;
        assert_eq!(worker_of(&shell, "c").await, second);
        assert_ne!(first, second);
        shell.client.cancel(&held).await.unwrap();
        for (context, worker) in [
            ("b", &second),
            ("a", &first),
            ("c", &second),
            ("c", &second),
        ] {
            assert_eq!(worker_of(&shell, context).await, *worker);
        }

        // Now the worker of `c` is busy with `b`.
        let (_, held) = hold("b").await;
        let request = in_context(&shell, "c", "chunk pid $$; status completed");
        let next = shell.client.submit(request).await.unwrap();
        if is_serial {
            assert_eq!(worker_of(&shell, "a").await, first);
            shell.client.cancel(&held).await.unwrap();
        }
        assert_eq!(
            shell.produced(&next, "pid").await,
            if is_serial { second } else { first }
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn a_serial_context_keeps_its_worker_across_replicas_for_as_long_as_that_lives() {
    let mut fleet = Fleet::start(Store::Postgres, &["--workers", "1", "--serial-contexts"]);
    let [here, there] = fleet.clients();
    let report = |context| fleet.request(context, "chunk pid $$; status completed");
    let worker = |task: Result<Value, Failure>| text(artifact(&task.unwrap(), "pid"));
    let home = worker(here.send(report("a")).await);
    assert_ne!(worker(there.send(report("b")).await), home);
    for task in join_all([&there, &here, &there].map(|client| client.send(report("a")))).await {
        assert_eq!(worker(task), home);
    }

    // The home's only slot is taken for longer than an offer lasts.
    let held = here
        .submit(fleet.request("c", "sleep 2; status completed"))
        .await
        .unwrap();
    assert_eq!(worker(there.send(report("a")).await), home);
    assert_eq!(state(&here.get(&held).await.unwrap()), "COMPLETED");

    let request = report("a");
    fleet.shells.remove(0);
    assert_ne!(worker(there.send(request).await), home);
}

#[tokio::test]
async fn a_worker_with_an_open_question_is_not_idle() {
    let shell = Shell::workers(&["--workers", "2", "--worker-idle", "50ms"]);
    let asked = shell
        .run(&format!("{ASK}; hear answer; status completed"))
        .await;
    // A worker that started later has been idle for long enough by now.
    all_gone(&worker_of(&shell, "other").await).await;
    let task = shell.client.answer(id(&asked), "yes").await.unwrap();
    assert_eq!(
        artifact(&task, "answer")["parts"][0]["data"]["type"],
        "message"
    );
}

#[tokio::test]
async fn old_folders_of_unknown_contexts_are_swept_up_and_nothing_else_is() {
    let root = tempfile::TempDir::new().unwrap();
    let [new, foreign, old] = [
        format!("context-{:032}", 1),
        "photos".to_owned(),
        format!("context-{:032}", 2),
    ]
    .map(|name| root.path().join(name));
    for (folder, days) in [(&new, 0), (&foreign, 2), (&old, 2)] {
        std::fs::create_dir(folder).unwrap();
        let time = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        std::fs::File::open(folder)
            .unwrap()
            .set_modified(time)
            .unwrap();
    }
    let _server = Server::start(&["--context-dir", root.path().to_str().unwrap()]);
    eventually("the old folder goes", async || {
        (!old.exists()).then_some(())
    })
    .await;
    assert!(new.exists() && foreign.exists());
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_start_with_another_store_sweeps_up_none_of_the_first_ones_folders() {
    let site = tempfile::TempDir::new().unwrap();
    let root = site.path().join("contexts");
    let start =
        |store: &str| Server::start(&["--context-dir", root.to_str().unwrap(), "--store", store]);
    let file = |name| format!("sqlite:{}", site.path().join(name).display());
    let old_folder = || {
        let folder = root.join(format!("context-{:032}", 1));
        std::fs::create_dir_all(&folder).unwrap();
        let opened = std::fs::File::open(&folder).unwrap();
        opened.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        folder
    };
    // The store's own mark does not hold it up, at its first start or later.
    for _ in 0..2 {
        let (folder, _server) = (old_folder(), start(&file("tasks.db")));
        eventually("the folder goes", async || (!folder.exists()).then_some(())).await;
    }
    for other in ["memory".to_owned(), file("mistyped.db")] {
        let (folder, server) = (old_folder(), start(&other));
        server.logs(&["another store has used"]).await;
        assert!(folder.exists());
    }
}

struct Greeter;

impl Agent for Greeter {
    async fn run(&self, turn: Turn) -> Ending {
        let name = match turn.context_memo() {
            Some(name) => name,
            None => match turn.wait_for_input("Who are you?").await {
                Some(answer) => answer.text().into(),
                None => return Ending::canceled(),
            },
        };
        turn.remember_context(&name).await;
        let facts = (
            turn.context_tasks().len(),
            turn.context_dir().unwrap().is_dir(),
            turn.attempt(),
        );
        turn.checkpoint(
            Artifact::new("out", format!("{name} {facts:?}")),
            true,
            &name,
        )
        .await;
        Ending::completed()
    }
}

#[tokio::test]
async fn a_rust_agent_can_do_the_same() {
    let root = tempfile::TempDir::new().unwrap();
    let builder = a2ad::Server::builder()
        .option("listen", "127.0.0.1:0")
        .agent("greeter", Greeter)
        .option("context-history", "5")
        .option("context-dir", root.path().to_str().unwrap());
    let server = builder.bind().await.unwrap();
    let client = Client::new(Binding::Grpc, &server.local_addr().to_string());
    tokio::spawn(server.run(std::future::pending()));

    let asked = client.run("hello").await;
    let first = client.answer(id(&asked), "Ann").await.unwrap();
    assert_eq!(text(artifact(&first, "out")), r#""Ann" (0, true, 1)"#);
    let mut request = say("again");
    request["message"]["contextId"] = first["contextId"].clone();
    let second = client.send(request).await.unwrap();
    assert_eq!(text(artifact(&second, "out")), r#""Ann" (1, true, 1)"#);
}
