//! Carrying on from what each released version has stored, with a task in every state.
#![cfg(feature = "sqlite")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::common::*;
use crate::support::durable::*;

/// The tasks that a restart leaves as they are.
const AT_REST: [&str; 6] = [
    "completed",
    "failed",
    "rejected",
    "canceled",
    "input_required",
    "auth_required",
];

on_both_stores!(
    every_state_of_version_1,
    every_state_of_version_2,
    every_state_of_version_3
);

async fn every_state_of_version_1(store: Store) {
    carries_on(store, 1).await;
}

async fn every_state_of_version_2(store: Store) {
    carries_on(store, 2).await;
}

async fn every_state_of_version_3(store: Store) {
    carries_on(store, 3).await;
}

async fn carries_on(store: Store, version: u32) {
    let name = format!("{store:?}-{version}-states").to_lowercase();
    if let Ok(program) = std::env::var(format!("TEST_WRITER_OF_VERSION_{version}")) {
        write_fixture(store, &name, &program, version).await;
    }
    let (site, receiver) = (Site::new(store), Receiver::closed());
    let sql = fs::read_to_string(fixture(&name, "sql")).unwrap();
    site.execute(&sql.replace(&hex_port(0), &hex_port(receiver.port)));
    let was: Value = serde_json::from_slice(&fs::read(fixture(&name, "json")).unwrap()).unwrap();
    receiver.open();
    let server = site.serve(&FOR_EVER);
    let client = server.client();

    for kind in AT_REST {
        assert_eq!(state(&was[kind]), kind.to_uppercase());
        assert_eq!(client.get(id(&was[kind])).await.unwrap(), was[kind]);
    }
    let sent_again = client.send(json!({"message": was["message"]})).await;
    assert_eq!(sent_again.unwrap(), was["completed"], "the receipt");
    let story = receiver.story("COMPLETED").await;
    assert_eq!(story, ["SUBMITTED", "WORKING", "done", "COMPLETED"]);
    for kind in ["input_required", "auth_required"] {
        let answered = client.answer(id(&was[kind]), "finish").await.unwrap();
        assert_eq!(state(&answered), "COMPLETED");
    }
    let resumed = &site.turns(id(&was["input_required"]))[0];
    assert_eq!(resumed["memo"], json!({"turn": 1}));

    let queued = client.wait_for(id(&was["queued"]), "COMPLETED").await;
    assert_eq!(output(&queued), "done");
    let failed = client.wait_for(id(&was["running"]), "FAILED").await;
    assert_eq!((reason(&failed), &*output(&failed)), ("restart", "so far"));
    assert!(site.turns(id(&failed)).is_empty());
    let stopped = client.wait_for(id(&was["stopping"]), "CANCELED").await;
    assert_eq!(output(&stopped), "so far, stopping");

    if version >= 2 {
        let drafted = id(&was["drafted"]);
        assert_eq!(client.get(drafted).await.unwrap(), was["drafted"]);
        client.answer(drafted, "finish").await.unwrap();
        assert_eq!(site.turns(drafted)[0]["contextMemo"], "drafted");
    }
    assert_eq!(total(&client).await, 8 + version.min(2));

    if version >= 3 {
        kill(server).await;
        let server = serve_family(&site, Launch::new(), a2ad().get_program().to_str().unwrap());
        let (client, child) = (server.client(), as_helper(id(&was["child"])));
        assert_eq!(client.get(id(&was["parent"])).await.unwrap(), was["parent"]);
        let get_child = async || client.call("GetTask", child.clone()).await.unwrap();
        assert_eq!(get_child().await, was["child"]);
        assert_eq!(state(&was["child"]), "INPUT_REQUIRED");
        client.cancel(id(&was["parent"])).await.unwrap();
        assert_eq!(ending(&get_child().await), ("CANCELED", "parent"));
    }
}

/// Serves `lead`, which sends to `helper` with the client `program`. Both end their turns with a question.
fn serve_family(site: &Site, launch: Launch, program: &str) -> Server {
    let ask = r#"echo '{"type":"status","state":"input_required","text":"What next?"}'"#;
    let config = format!(
        r#"
        [agents.lead]
        mode = "jsonl"
        may-call = ["helper"]
        command = ["sh", "-c", '''read -r _; "$0" send --agent helper go >&2; {ask}; :''', "{program}"]
        [agents.helper]
        mode = "jsonl"
        command = ["sh", "-c", '''read -r _; {ask}; :''']
        "#
    );
    let launch = launch
        .file("family.toml", config)
        .env("A2AD_STORE", &site.url);
    launch.start(&[&FOR_EVER[..], &["--config", "family.toml"]].concat())
}

fn as_helper(id: &str) -> Value {
    json!({"tenant": "helper", "id": id})
}

async fn write_fixture(store: Store, name: &str, program: &str, version: u32) {
    let (site, receiver) = (Site::new(store), Receiver::closed());
    let options = [
        &FOR_EVER[..],
        &["--max-running", "2", "--cancel-grace", "1h"],
    ]
    .concat();
    let mut family = Vec::new();
    if version >= 3 {
        let server = serve_family(&site, launch_as(Command::new(program)), program);
        let parent = server.client().run("go").await;
        let child = as_helper(id(&parent["metadata"]["a2ad.children"][0]));
        let child = server.client().call("GetTask", child).await.unwrap();
        family = vec![("parent", parent), ("child", child)];
        kill(server).await;
    }
    let server = site.serve_with(launch_as(Command::new(program)), &options);
    let (client, request) = (server.client(), receiver.hook(say("finish")));
    let mut was = json!({
        "message": request["message"],
        "completed": client.send(request.clone()).await.unwrap(),
        "input_required": client.run("ask").await,
        "canceled": client.cancel(&running(&client, say("hold")).await).await.unwrap(),
    });
    for (kind, task) in family {
        was[kind] = task;
    }
    for kind in ["failed", "rejected", "auth_required"] {
        was[kind] = client.run(&format!("end as {kind}")).await;
    }
    if version >= 2 {
        was["drafted"] = client.run("redraft").await;
        let is_written =
            async || (site.count("checkpoints WHERE end_at > 262144") == 1).then_some(());
        eventually("it has a checkpoint", is_written).await;
        // A longer task would lose these too, and the fixture stays small.
        site.execute("DELETE FROM segments WHERE end_at <= (SELECT end_at FROM checkpoints WHERE task_id = segments.task_id)");
    }
    was["running"] = json!({"id": running(&client, say("hold")).await});
    let stopping = running(&client, say("linger")).await;
    tokio::select! {
        ended = client.cancel(&stopping) => panic!("it did not linger: {ended:?}"),
        () = wait_for_output(&client, &stopping, "so far, stopping") => {}
    }
    was["stopping"] = json!({"id": stopping});
    was["queued"] = json!({"id": client.submit(say("finish")).await.unwrap()});
    receiver.has_refused().await;
    kill(server).await;
    let sql = dump(&site).replace(&hex_port(receiver.port), &hex_port(0));
    fs::write(fixture(name, "sql"), sql).unwrap();
    fs::write(fixture(name, "json"), format!("{was}\n")).unwrap();
}

/// A `psql` stands in for the older replica, with the session that each of those keeps open.
#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn the_upgrade_is_refused_until_the_older_replicas_have_stopped() {
    let site = Site::new(Store::Postgres);
    site.execute(include_str!("../fixtures/postgres-1.sql"));
    let channel = site.psql("SELECT 'a2ad_' || 'a2ad_schema'::regclass::oid");
    let mut older = Command::new("psql")
        .args([&site.url, "-XAt"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let listen = format!(
        "\\set statement 'LISTEN {}'\nSELECT :'statement' \\gexec",
        channel.trim()
    );
    writeln!(older.stdin.as_ref().unwrap(), "{listen}").unwrap();
    let mut answers = BufReader::new(older.stdout.take().unwrap()).lines();
    assert_eq!(answers.next().unwrap().unwrap(), "LISTEN");

    let before = dump(&site);
    let refusal = site.refusal().await;
    assert!(refusal.contains("an older a2ad"), "{refusal}");
    assert!(dump(&site) == before, "the database has changed");
    // Another schema's replicas are no reason to wait.
    let neighbor = Site::new(Store::Postgres);
    neighbor.execute(include_str!("../fixtures/postgres-1.sql"));
    neighbor.serve(&FOR_EVER);

    assert!(older.wait().unwrap().success());
    let server = site.serve(&FOR_EVER);
    assert_eq!(total(&server.client()).await, 4);
}

/// A `psql` holds the lock that `pg_dump` takes, and another reads as a live replica does.
#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn a_migration_that_waits_for_a_backup_holds_up_no_reader() {
    let site = Site::new(Store::Postgres);
    site.execute(include_str!("../fixtures/postgres-2-states.sql"));
    let mut backup = Command::new("psql")
        .args([&site.url, "-qXAt"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lock = "BEGIN; LOCK TABLE tasks IN ACCESS SHARE MODE; SELECT 'locked';";
    writeln!(backup.stdin.as_ref().unwrap(), "{lock}").unwrap();
    let mut answers = BufReader::new(backup.stdout.take().unwrap()).lines();
    assert_eq!(answers.next().unwrap().unwrap(), "locked");

    let launch = Launch::new().env("A2AD_STORE", &site.url);
    let log = launch.path("server.log");
    let starting = std::thread::spawn(|| launch.start(&["--name", "other"]));
    eventually("the migration has given way", async || {
        fs::read_to_string(&log)
            .unwrap()
            .contains("pg_dump")
            .then_some(())
    })
    .await;
    // This reads just when the migration waits for the table again, with a replica's patience.
    site.execute(
        "SET lock_timeout = '5s'; SET statement_timeout = '30s';
         DO $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'tasks'::regclass AND NOT granted) LOOP
                 PERFORM pg_sleep(0.01);
             END LOOP;
         END $$;
         SELECT count(*) FROM tasks",
    );
    assert_eq!(site.psql("SELECT version FROM a2ad_schema"), "2\n");

    assert!(backup.wait().unwrap().success());
    let server = starting.join().unwrap();
    assert_eq!(state(&server.client().run("hello").await), "COMPLETED");
}
