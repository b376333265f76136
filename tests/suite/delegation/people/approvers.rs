//! `--approvers`.

use super::*;
use crate::support::fake_acp::{Host, SESSION, say_in};

on_every_store!(
    only_an_approver_answers_and_sees_only_the_waiting_task,
    of_two_answers_at_once_one_counts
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

#[test]
fn settings_that_would_defeat_the_approvers_are_refused() {
    let launch = Launch::new().file("tokens", "ann:ann-token\n");
    let acp = "--tokens tokens --context-dir contexts --mode acp --approvers ann";
    for (options, problem) in [
        ("--approvers ann".to_owned(), "authentication"),
        ("--tokens tokens --approvers=".to_owned(), "a caller's name"),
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
