//! `--approvers`.

use super::*;
use crate::support::fake_acp::{Host, SESSION, say_in};

on_every_store!(
    only_an_approver_answers_and_sees_only_the_waiting_task,
    of_two_answers_at_once_one_counts,
    an_approval_that_may_be_for_an_earlier_question_must_name_its_own
);

#[tokio::test]
async fn a_parent_that_answers_is_named_and_is_never_an_approver() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &[]);
    let script = r#"answer asker "$(send asker go --detach)"
child=$(send deployer go --json | sed 's/.*"taskId":"\([^"]*\)".*/\1/')
send deployer yes --task "$child" 2>&1; true"#;
    // The turn is an approver's own, and still its token is none.
    let ann = person(&server, "ann");
    let root = ann.run(script).await;
    assert_eq!(state(&root), "COMPLETED");
    assert!(
        output(&root).contains("only ann or bob may answer"),
        "{root}"
    );
    let tasks = tree(&ann, "top", id(&root)).await;
    let by_parent = json!({"caller": "ann", "agent": "top"});
    assert_eq!(answers(&tasks[1]), [("yes".to_owned(), by_parent)]);
    assert_eq!(answers(&tasks[2]), []);
}

async fn only_an_approver_answers_and_sees_only_the_waiting_task(store: Store) {
    let family = Family::new(store);
    let server = serve(&family, &[]);
    let [ci, ann, eve] = ["ci", "ann", "eve"].map(|name| person(&server, name));
    let root = ci.run("send deployer deploy --wait").await;
    assert_eq!(question(&root), "deploy?\nOnly ann or bob may answer this.");
    let child = asker(&root);
    let at_child = |text| to("deployer", say_to(child, text));

    for request in [say_to(id(&root), "yes"), at_child("yes")] {
        let refusal = ci.send(request).await.unwrap_err();
        assert!(refusal.message.contains("only ann or bob"), "{refusal:?}");
    }
    assert_eq!(ci.get(id(&root)).await.unwrap()["status"], root["status"]);
    let cancel = json!({"tenant": "deployer", "id": child});
    for unknown in [
        eve.send(at_child("yes")).await,
        get(&eve, "deployer", child).await,
        ann.get(id(&root)).await,
        ann.call("CancelTask", cancel).await,
    ] {
        assert_eq!(unknown.unwrap_err().reason, "TASK_NOT_FOUND");
    }
    let hasty = ann.send(wish(at_child("yes"), "a2ad.timeout", "1s")).await;
    assert!(hasty.unwrap_err().message.contains("may only answer"));

    let list =
        |name| run_as(&server, name, &["list", "--approvals", "--json"]).json()["tasks"].take();
    assert_eq!((list("ci"), list("eve")), (json!([]), json!([])));
    let row = list("ann")[0].take();
    assert_eq!((id(&row), &row["caller"]), (child, &json!("ci")));
    assert!(row["question"].as_str().unwrap().starts_with("deploy?"));
    assert_eq!(
        text(&get(&ann, "deployer", child).await.unwrap()["history"][0]),
        "deploy"
    );

    let answered = match store {
        Store::Memory => run_as(&server, "ann", &["send", "--json", "--task", child, "yes"]).json(),
        _ => {
            let asked_at = row["status"]["timestamp"].clone();
            ann.send(wish(at_child("yes"), "a2ad.answerTo", asked_at))
                .await
                .unwrap()
        }
    };
    assert_eq!(state(&answered), "COMPLETED");
    assert!(!answered.to_string().contains("got-yes"), "{answered}");
    assert_eq!(
        get(&ann, "deployer", child).await.unwrap_err().reason,
        "TASK_NOT_FOUND"
    );
    assert_eq!(list("ann"), json!([]));

    let done = ci.wait_for(id(&root), "COMPLETED").await;
    assert_eq!(output(&done), "got-yes");
    assert_eq!(
        answers(&done),
        [("yes".to_owned(), json!({"caller": "ann"}))]
    );
    server
        .logs(&["message accepted", child, "answered_by", "ann"])
        .await;
}

async fn of_two_answers_at_once_one_counts(store: Store) {
    let family = Family::new(store);
    let server = serve(&family, &[]);
    let [ci, ann, bob] = ["ci", "ann", "bob"].map(|name| person(&server, name));
    let root = ci.run("send deployer deploy --wait").await;
    let at_child = |text| to("deployer", say_to(asker(&root), text));
    let (winner, refusal) = match tokio::join!(ann.send(at_child("ann")), bob.send(at_child("bob")))
    {
        (Ok(_), Err(refusal)) => ("ann", refusal),
        (Err(refusal), Ok(_)) => ("bob", refusal),
        both => panic!("{both:?}"),
    };
    assert_eq!(refusal.reason, "UNSUPPORTED_OPERATION");
    let done = ci.wait_for(id(&root), "COMPLETED").await;
    assert_eq!(
        answers(&done),
        [(winner.to_owned(), json!({"caller": winner}))]
    );
}

/// The demo agent with approvers. It asks again when it is answered `ask`.
fn serve_demo(launch: Launch, options: &[&str]) -> Server {
    let guard = ["--tokens", "tokens", "--approvers", "ann,bob"];
    let launch = launch.file("tokens", "ci:ci-token\nann:ann-token\nbob:bob-token\n");
    launch.start(&[&guard[..], options].concat())
}

async fn an_approval_that_may_be_for_an_earlier_question_must_name_its_own(store: Store) {
    let family = Family::new(store);
    let config = "tokens = \"tokens\"\n[agents.demo]\napprovers = [\"ann\", \"bob\"]\nanswer-by-context = true";
    let tokens = "ann:ann-token\nbob:bob-token\n";
    let server = family.launch(config).file("tokens", tokens).start(&[]);
    let [ann, bob] = ["ann", "bob"].map(|name| person(&server, name));
    let first = bob.send(say_in("chat", "ask")).await.unwrap();
    let task = id(&first);
    let own = say_to(task, "ask");
    let open = ann.send(own.clone()).await.unwrap();

    // Bob has read only the first question. Ann's client sends her answer again, and so does she.
    for late in [
        bob.send(say_to(task, "echo late")).await,
        bob.send(say_in("chat", "echo late")).await,
        ann.send(own).await,
        ann.answer(task, "ask").await,
    ] {
        let refusal = late.unwrap_err();
        assert!(refusal.message.contains("a2ad.answerTo"), "{refusal:?}");
    }
    let named = |task_then: &Value| {
        let time = task_then["status"]["timestamp"].as_str().unwrap();
        format!("{task}@{time}")
    };
    for (person, name, advice) in [
        ("ann", task, "send it with"),
        ("bob", task, "send it with"),
        ("bob", &named(&first), "another question"),
    ] {
        let run = run_as(&server, person, &["send", "--task", name, "echo late"]);
        assert!(
            run.code == 6 && run.stderr.contains(advice),
            "{}",
            run.stderr
        );
    }
    let meant = run_as(
        &server,
        "bob",
        &["send", "--task", &named(&open), "echo mine"],
    );
    assert_eq!(meant.code, 0, "{}", meant.stderr);
    let given = answers(&bob.get(task).await.unwrap());
    let texts = Vec::from_iter(given.iter().map(|(text, _)| text.as_str()));
    assert_eq!(texts, ["ask", "echo mine"]);
}

#[tokio::test]
async fn an_answer_to_one_childs_question_does_not_approve_the_next_childs() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &[]);
    let ann = person(&server, "ann");
    let root = ann
        .run("send asker tea --wait; send deployer deploy --wait")
        .await;
    let cancel = json!({"tenant": "asker", "id": asker(&root)});
    ann.call("CancelTask", cancel).await.unwrap();
    let open = loop {
        let now = ann.wait_for(id(&root), "INPUT_REQUIRED").await;
        if question(&now).starts_with("deploy?") {
            break now;
        }
    };
    let refusal = ann.answer(id(&root), "yes").await.unwrap_err();
    assert!(refusal.message.contains("a2ad.answerTo"), "{refusal:?}");
    let asked_at = open["status"]["timestamp"].clone();
    let meant = wish(say_to(id(&root), "no"), "a2ad.answerTo", asked_at);
    assert!(output(&ann.send(meant).await.unwrap()).ends_with("got-no"));
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn a_model_gives_its_approval_for_the_question_that_it_was_told() {
    let server = serve_demo(Launch::new(), &[]);
    let call = async |task: &str, message: &str| {
        let params = json!({"name": "demo", "arguments": {"taskId": task, "message": message}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let request = Client::http().build().unwrap();
        let request = request.post(format!("http://{}/mcp", server.address));
        let request = request.bearer_auth("bob-token").body(body.to_string());
        let response = request.header("content-type", "application/json").send();
        response.await.unwrap().text().await.unwrap()
    };
    let ci = person(&server, "ci");
    let task = ci.run("ask").await;
    let told = async || {
        let told = call(id(&task), "").await;
        let start = told.find(&format!("{}@", id(&task))).expect(&told);
        told[start..].split('\\').next().unwrap().to_owned()
    };
    let first = told().await;
    person(&server, "ann")
        .answer(id(&task), "ask")
        .await
        .unwrap();
    for late in [&first, id(&task)] {
        let result = call(late, "echo late").await;
        assert!(result.contains("another question"), "{result}");
    }
    let result = call(&told().await, "echo mine").await;
    assert!(!result.contains("mine"), "{result}");
    assert_eq!(output(&ci.wait_for(id(&task), "COMPLETED").await), "mine");
}

#[tokio::test]
async fn a_new_task_is_no_answer_at_a_remote_server_that_answers_by_context() {
    let far = Server::start(&["--answer-by-context"]);
    let url = format!("http://{}", far.address);
    let server = serve_demo(Launch::new(), &["--remote", &url]);
    let ci = person(&server, "ci");
    let task = ci.send(say_in("chat", "ask")).await.unwrap();
    ci.send(say_in("chat", "echo mine")).await.unwrap();
    let there = task["status"]["message"]["metadata"]["a2ad.remoteTask"].as_str();
    let there = far.client().get(there.unwrap()).await.unwrap();
    assert_eq!(state(&there), "INPUT_REQUIRED");
    person(&server, "ann")
        .answer(id(&task), "echo anns")
        .await
        .unwrap();
    assert_eq!(output(&ci.get(id(&task)).await.unwrap()), "anns");
}

#[test]
fn settings_that_would_defeat_the_approvers_are_refused() {
    let launch = Launch::new().file("tokens", "ann:ann-token\n");
    let acp = "--tokens tokens --context-dir contexts --mode acp --approvers ann";
    for (options, problem) in [
        ("--approvers ann".to_owned(), "authentication"),
        ("--tokens tokens --approvers=".to_owned(), "a caller's name"),
        ("--tokens tokens --approvers ann".to_owned(), "cannot ask"),
        (
            "--tokens tokens --approvers ann --mode jsonl".to_owned(),
            "",
        ),
        (format!("{acp} --approve allow"), "--approve allow"),
        (format!("{acp} --acp-mode bypassPermissions"), "--acp-mode"),
        (
            format!("{acp} --allow-commands compact,permissions"),
            "\"permissions\"",
        ),
        (
            format!("{acp} --allow-commands compact --acp-mode default"),
            "",
        ),
    ] {
        let words = Vec::from_iter(options.split(' ').chain(["--", "cat"]));
        let run = cli::check(&launch, &words);
        assert_eq!(
            run.code == 0,
            problem.is_empty(),
            "{options}: {}",
            run.stderr
        );
        assert!(run.stderr.contains(problem), "{}", run.stderr);
    }
}

#[tokio::test]
async fn an_acp_agents_caller_cannot_allow_its_commands_and_an_approver_sees_which_is_next() {
    let launch = Launch::new().file("tokens", "ci:ci-token\nann:ann-token\nbob:bob-token\n");
    let options = [
        "--tokens",
        "tokens",
        "--sandbox=off",
        "--approvers",
        "ann,bob",
    ];
    let mut host = Host::on(launch, &options);
    host.client = person(&host.server, "ci");
    let task = host.submit("chat", "hello").await;
    let mut agent = host.initialized(json!({})).await;
    agent
        .serve("session/new", json!({"sessionId": SESSION}))
        .await;
    let prompted = agent.prompted(task.clone()).await;
    for (number, title) in [(1, "ls"), (2, "rm")] {
        let call = json!({"toolCallId": title, "title": title});
        agent
            .ask(&json!(number), call, &["allow_once", "reject_once"])
            .await;
    }
    agent.sync().await;
    host.client.wait_for(&task, "INPUT_REQUIRED").await;
    for own in [say_to(&task, "allow"), say_in("chat", "allow")] {
        let refusal = host.client.send(own).await.unwrap_err();
        assert!(refusal.message.contains("only ann or bob"), "{refusal:?}");
    }
    let next = person(&host.server, "ann")
        .answer(&task, "allow")
        .await
        .unwrap();
    assert!(question(&next).contains("permission: rm"), "{next}");
    assert_eq!(agent.decision(&json!(1)).await, "id-allow_once");

    // Bob has read only the first request.
    for (answer, is_meant) in [("allow", "n"), ("deny", "y")] {
        let words = [
            "send",
            "--detach",
            "--token",
            "bob-token",
            "--task",
            &task,
            answer,
        ];
        let (mut terminal, client) = Terminal::run(&host.server, &words);
        terminal.shows("permission: rm");
        terminal.shows("[y/N] ");
        terminal.types(is_meant);
        assert_eq!(cli::finish(client).code == 0, is_meant == "y");
    }
    assert_eq!(agent.decision(&json!(2)).await, "id-reject_once");
    host.complete(&mut agent, &prompted).await;
}
