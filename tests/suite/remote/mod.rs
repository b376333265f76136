//! `--remote`, in front of another a2ad. `tests/external/remote` has the servers of the official SDKs.

#[cfg(feature = "sqlite")]
mod crashes;
mod faults;
mod neighbors;
mod scripted;

use crate::support::cli;
use crate::support::common::*;

on_every_setup!(tasks_pass_through, every_ending_here_cancels_there);

fn url(server: &Server) -> String {
    format!("http://{}", server.address)
}

fn remote_id(task: &Value) -> &str {
    let id = task["status"]["message"]["metadata"]["a2ad.remoteTask"].as_str();
    id.unwrap_or_else(|| panic!("no remote task: {task}"))
}

fn words(task: &Value) -> String {
    text(&task["status"]["message"])
}

/// Starts a task, and gives its id and the remote task's.
async fn linked(client: &Client, request: Value) -> (String, String) {
    let here = client.submit(request).await.unwrap();
    let there = remote_id(&client.get(&here).await.unwrap()).to_owned();
    (here, there)
}

async fn card(server: &Server) -> Value {
    let response = Client::http().build().unwrap();
    let response = response.get(format!("{}/.well-known/agent-card.json", url(server)));
    serde_json::from_slice(&response.send().await.unwrap().bytes().await.unwrap()).unwrap()
}

async fn tasks_pass_through(setup: Setup) {
    let far = Server::start(&[]);
    let front = Server::on(setup, &["--remote", &url(&far)]);
    let (here, there) = (front.client(), far.client());
    for (message, wanted) in [
        ("echo one", "COMPLETED"),
        ("chunks 300", "COMPLETED"),
        ("fail", "FAILED"),
        ("reject", "REJECTED"),
        ("ask", "INPUT_REQUIRED"),
        ("auth", "AUTH_REQUIRED"),
    ] {
        let task = here.run(message).await;
        let original = there.get(remote_id(&task)).await.unwrap();
        assert_eq!(state(&task), wanted, "{task}");
        assert_eq!(task["artifacts"], original["artifacts"]);
        assert_eq!(words(&task), words(&original));
        if wanted.ends_with("REQUIRED") {
            let again = here.answer(id(&task), "ask").await.unwrap();
            assert_eq!(state(&again), "INPUT_REQUIRED");
            let done = here.answer(id(&task), "echo blue").await.unwrap();
            assert_eq!(text(artifact(&done, "output")), "blue");
            assert_eq!(remote_id(&done), id(&original));
        }
    }
    let reply = here.call("SendMessage", say("reply hi")).await.unwrap();
    assert_eq!(text(&reply["message"]), "hi");

    let (task, original) = linked(&here, say("hold")).await;
    there.cancel(&original).await.unwrap();
    assert_eq!(reason(&here.wait_for(&task, "CANCELED").await), "remote");
}

async fn every_ending_here_cancels_there(setup: Setup) {
    let far = Server::start(&[]);
    let options = ["--remote", &url(&far), "--max-task-bytes", "64KiB"];
    let front = Server::on(setup, &options);
    let (here, there) = (front.client(), far.client());

    let (running, original) = linked(&here, say("hold")).await;
    assert_eq!(state(&here.cancel(&running).await.unwrap()), "CANCELED");
    assert_eq!(state(&there.get(&original).await.unwrap()), "CANCELED");

    let asked = here.run("ask").await;
    here.cancel(id(&asked)).await.unwrap();
    there.wait_for(remote_id(&asked), "CANCELED").await;

    let late = demo::wish(say("hold"), "a2ad.timeout", "1s");
    assert_eq!(reason(&here.send(late).await.unwrap()), "deadline");
    assert_eq!(reason(&here.run("chunks 100000 1").await), "limit");
    let all_canceled = async || {
        let page = there.call("ListTasks", json!({"status": "TASK_STATE_CANCELED"}));
        (page.await.unwrap()["totalSize"] == 4).then_some(())
    };
    eventually("all four are canceled", all_canceled).await;
}

#[tokio::test]
async fn a_shutdown_that_loses_its_tasks_cancels_theirs() {
    let far = Server::start(&[]);
    let mut front = Server::start(&["--remote", &url(&far)]);
    let (_, running) = linked(&front.client(), say("hold")).await;
    let asked = front.client().run("ask").await;
    front.signal(rustix::process::Signal::TERM);
    front.exited().await;
    for task in [&running, remote_id(&asked)] {
        assert_eq!(state(&far.client().get(task).await.unwrap()), "CANCELED");
    }
}

#[tokio::test]
async fn callers_share_nothing_there_and_the_credential_stays_hidden() {
    const SECRET: &str = "front-secret-0123456789";
    let far = Launch::new().file("tokens", format!("front:{SECRET}"));
    let far = far.start(&["--tokens", "tokens", "--dedupe", "1h"]);
    let header = format!("Authorization: Bearer {SECRET}");
    let options = [
        "--tokens",
        "tokens",
        "--remote",
        &url(&far),
        "--remote-header",
        &header,
    ];
    let tokens = "alice:alice-token-0123456789\nbob:bob-token-0123456789";
    let front = Launch::new()
        .file("tokens", tokens)
        .env("RUST_LOG", "debug");
    let report = cli::check(&front, &options);
    assert!(report.text().contains("authorization:***"), "{report:?}");
    let front = front.start(&options);
    let [alice, bob] = ["alice", "bob"].map(|name| {
        front
            .client()
            .with_token(&format!("{name}-token-0123456789"))
    });
    let there = far.client().with_token(SECRET);

    let in_context = |words: &str, message_id: &str| {
        let mut request = say(words);
        request["message"]["contextId"] = "same".into();
        request["message"]["messageId"] = message_id.into();
        request
    };
    let first = alice.send(in_context("ask", "1")).await.unwrap();
    let secret_task = remote_id(&first);
    let mut prying = in_context("echo", "1");
    prying["message"]["referenceTaskIds"] = json!([secret_task, id(&first)]);
    let bobs = bob.send(prying).await.unwrap();
    let mut follow_up = in_context("echo", "2");
    follow_up["message"]["referenceTaskIds"] = json!([id(&first)]);
    let second = alice.send(follow_up).await.unwrap();

    let original = async |task: &Value| there.get(remote_id(task)).await.unwrap();
    let (first, second, bobs) = tokio::join!(original(&first), original(&second), original(&bobs));
    assert_eq!(first["contextId"], second["contextId"]);
    assert_ne!(first["contextId"], bobs["contextId"]);
    assert_eq!(
        second["history"][0]["referenceTaskIds"],
        json!([id(&first)])
    );
    assert_eq!(bobs["history"][0]["referenceTaskIds"], Value::Null);
    assert!(bob.answer(id(&first), "mine").await.is_err());

    let mut by_link = say("echo");
    let link = format!("{}/tasks/{}/artifacts/output", url(&far), id(&second));
    by_link["message"]["parts"] = json!([{"url": link}]);
    assert_eq!(state(&bob.send(by_link).await.unwrap()), "REJECTED");
    assert!(!front.log().contains(SECRET) && !report.text().contains(SECRET));
}

#[tokio::test]
async fn a_server_that_comes_later_is_used_and_described() {
    let address = Server::start(&[]).address.clone();
    let front = Server::start(&["--remote", &format!("http://{address}")]);
    let failed = front.client().run("echo").await;
    assert_eq!((state(&failed), reason(&failed)), ("FAILED", "spawn"));
    assert!(words(&failed).contains("was not sent"), "{failed}");

    let skills =
        json!({"description": "Far away.", "skills": [{"id": "sum", "description": "Adds."}]});
    let far = Launch::new().file("card.json", skills.to_string());
    // The card's own address leads nowhere, as in a container.
    let options = ["--listen", &address, "--card", "card.json"];
    let _far = far
        .env("A2AD_PUBLIC_URL", "http://127.0.0.1:9")
        .start(&options);
    assert_eq!(state(&front.client().run("echo").await), "COMPLETED");
    let card = card(&front).await;
    assert_eq!(card["description"], "Far away.");
    assert_eq!(card["skills"][0]["description"], "Adds.");
    assert_eq!(card["supportedInterfaces"][0]["url"], front.address);
}

#[tokio::test]
async fn a_refused_cancel_tells_the_true_state_and_is_tried_again() {
    let script = r#"read -r _; echo '{"type":"lock"}'; read -r _; echo '{"type":"artifact","id":"output","text":"locked"}'
        until [ -e "$GATE" ]; do sleep 0.02; done; echo '{"type":"unlock"}'; exec sleep 60"#;
    let far = Launch::new();
    let gate = far.path("gate");
    let far = far.env("GATE", gate.to_str().unwrap());
    let far = far.start(&["--mode", "jsonl", "--", "sh", "-c", script]);
    let front = Server::start(&["--remote", &url(&far)]);
    let client = front.client();
    let (task, original) = linked(&client, say("go")).await;
    let is_locked = async || client.get(&task).await.unwrap().get("artifacts").map(drop);
    eventually("it is locked", is_locked).await;

    let canceled = client.cancel(&task).await.unwrap();
    assert!(words(&canceled).contains("is WORKING"), "{canceled}");
    front
        .logs(&["cannot cancel a remote task", &original])
        .await;
    std::fs::write(gate, "").unwrap();
    far.client().wait_for(&original, "CANCELED").await;
}

#[tokio::test]
async fn a_server_that_names_itself_ends_the_circle() {
    let address = Server::start(&[]).address.clone();
    let front = Server::start(&[
        "--listen",
        &address,
        "--remote",
        &format!("http://{address}"),
    ]);
    let task = front.client().run("echo").await;
    assert!(words(&task).contains("in a circle"), "{task}");
}

#[test]
fn bad_options_are_refused_without_quoting_a_secret() {
    const FAR: &str = "http://127.0.0.1:9";
    for (options, why) in [
        (&["--remote", "ftp://127.0.0.1"][..], "http://"),
        (
            &["--remote", "http://me:hunter2@127.0.0.1"],
            "--remote-header",
        ),
        (
            &["--remote", FAR, "--remote-header", "hunter2"],
            "NAME:VALUE",
        ),
        (&["--remote-header", "key:hunter2"], "needs --remote"),
        (&["--remote", FAR, "--", "cat"], "not both"),
        (&["--remote", FAR, "--mode", "jsonl"], "for a command"),
    ] {
        let run = cli::check(&Launch::new(), options);
        assert!(run.code == 2 && run.stderr.contains(why), "{run:?}");
        assert!(!run.stderr.contains("hunter2"), "{run:?}");
    }
}
