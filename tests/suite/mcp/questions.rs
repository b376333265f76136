//! Questions, as forms for the user and as words for the model.

use super::*;
use crate::support::fake_acp::{Host, SESSION};
use crate::support::fleet::on_every_store;

on_every_store!(an_old_client_answers_declines_dismisses_and_cancels_through_any_replica);

/// Asks with the options in `$OPTIONS`, and completes with the line that it then gets.
const CHOOSER: &str = r#"
read -r turn
echo '{"type":"status","state":"input_required","text":"Go on?","wait":true,"data":{"options":'"$OPTIONS"'}}'
read -r line
echo '{"type":"status","state":"completed","data":'"$line"'}'
"#;

fn chooser(options: Value) -> Server {
    chooser_with(options, &[])
}

fn chooser_with(options: Value, flags: &[&str]) -> Server {
    let launch = Launch::new().env("OPTIONS", &options.to_string());
    let agent = [
        "--name", "demo", "--mode", "jsonl", "--", "sh", "-c", CHOOSER,
    ];
    launch.start(&[flags, &agent].concat())
}

async fn new_question(server: &Server) -> Value {
    new_call(server, json!({"arguments": {"message": "ask"}}))
        .await
        .result()
        .await
}

#[tokio::test]
async fn a_client_without_forms_is_told_how_to_answer_and_a_late_cancel_changes_nothing() {
    let server = Server::start(&[]);
    let session = Session::open(&server, json!({})).await;
    let asked = session.call("demo", json!({"message": "ask"})).await;
    let task = asked["_meta"]["a2ad/taskId"].as_str().unwrap();
    assert!(last_words(&asked).contains("What next?") && last_words(&asked).contains(task));
    assert_eq!(
        session
            .post(message(
                None,
                "notifications/cancelled",
                json!({"requestId": 1})
            ))
            .await
            .0
            .status(),
        202
    );
    for arguments in [
        json!({"taskId": task, "message": "echo done"}),
        json!({"taskId": task}),
    ] {
        assert_eq!(
            session.call("demo", arguments).await["content"][0]["text"],
            "done"
        );
    }
    assert_eq!(
        session.call("demo", json!({"message": "reply bare"})).await["content"][0]["text"],
        "bare"
    );
}

async fn an_old_client_answers_declines_dismisses_and_cancels_through_any_replica(store: Store) {
    let database = Database::new(store);
    let servers = Vec::from_iter(
        (0..=usize::from(store == Store::Postgres))
            .map(|_| Server::start(&["--store", &database.url])),
    );
    let here = Session::open(&servers[0], json!({"elicitation": {}})).await;
    let there = Session {
        server: servers.last().unwrap(),
        id: here.id.clone(),
    };

    let mut call = here.start(1, "demo", json!({"message": "ask"})).await;
    for (action, answer) in [("accept", "ask"), ("cancel", "echo dismissed")] {
        let form = call.news().await.unwrap();
        assert_eq!(form["params"]["message"], "What next?");
        there.post(json!({"jsonrpc": "2.0", "id": form["id"], "result": {"action": action, "content": {"answer": answer}}})).await;
    }
    let dismissed = call.result().await;
    assert!(
        last_words(&dismissed).contains("no approval") && !last_words(&dismissed).contains("shown"),
        "{dismissed}"
    );
    assert_eq!(
        dismissed["_meta"]["a2ad/state"],
        "TASK_STATE_INPUT_REQUIRED"
    );

    let mut call = here.start(1, "demo", json!({"message": "ask"})).await;
    let form = call.news().await.unwrap();
    // Another replica knows only from the time at the end of a form's id that its call has returned.
    let (start, _) = form["id"].as_str().unwrap().rsplit_once('/').unwrap();
    let expired = json!({"id": format!("{start}/1")});
    there.reply(&expired, "accept", "echo late").await;
    there.reply(&form, "decline", "").await;
    let declined = call.news().await.unwrap()["result"].take();
    assert_eq!(declined["_meta"]["a2ad/state"], "TASK_STATE_CANCELED");
    assert!(last_words(&declined).contains("declined"), "{declined}");

    // Neither a dropped connection nor another session's cancel ends the task.
    drop(here.start(2, "demo", json!({"message": "hold"})).await);
    let task = working_task(&servers[0]).await;
    let cancel = message(None, "notifications/cancelled", json!({"requestId": 2}));
    Session::open(there.server, json!({}))
        .await
        .post(cancel.clone())
        .await;
    here.call("demo", json!({"message": "sleep 0.1"})).await;
    assert_eq!(
        state(&servers[0].client().get(&task).await.unwrap()),
        "WORKING"
    );
    there.post(cancel).await;
    servers[0].client().wait_for(&task, "CANCELED").await;
}

#[tokio::test]
async fn a_new_client_answers_by_calling_again_and_cancels_by_leaving() {
    let server = Server::start(&[]);
    let first = new_question(&server).await;
    new_reply(&server, &first, "accept", "ask").await;
    let second = new_reply(&server, &first, "accept", "echo stale").await;
    assert_eq!(second["resultType"], "input_required");
    let done = new_reply(&server, &second, "accept", "echo done").await;
    assert_eq!(done["content"][0]["text"], "done");

    let call = new_call(&server, json!({"arguments": {"message": "hold"}})).await;
    let task = working_task(&server).await;
    drop(call);
    server.client().wait_for(&task, "CANCELED").await;
}

#[tokio::test]
async fn a_declined_approval_is_denied_and_the_model_cannot_allow_it() {
    for (kinds, decision) in [
        (
            &["allow_once", "reject_always", "reject_once"][..],
            "id-reject_once",
        ),
        (&["allow_once", "reject_always"], "cancelled"),
    ] {
        let mut host = Host::start(&["--name", "demo"]);
        let session = Session::with_forms(&host.server).await;
        let mut call = session
            .start(1, "demo", json!({"message": "clean up"}))
            .await;
        let session = session.id;
        let mut agent = host.initialized(json!({})).await;
        agent
            .serve("session/new", json!({"sessionId": SESSION}))
            .await;
        let prompt = agent.expect("session/prompt").await;
        agent
            .ask(&json!(7), json!({"toolCallId": "t", "title": "rm"}), kinds)
            .await;

        let session = Session {
            server: &host.server,
            id: session,
        };
        session
            .reply(&call.news().await.unwrap(), "decline", "")
            .await;
        assert_eq!(agent.decision(&json!(7)).await, decision);
        agent
            .reply(&prompt, json!({"stopReason": "end_turn"}))
            .await;
        let result = call.result().await;
        assert!(
            last_words(&result).contains("declined") && !last_words(&result).contains("To answer"),
            "{result}"
        );
        let late = json!({"taskId": task_id(&result), "message": "allow"});
        assert_eq!(session.call("demo", late).await["isError"], true);
    }
}

#[tokio::test]
async fn a_decline_picks_the_questions_denial_or_else_cancels_the_task() {
    for (options, answer) in [
        (json!(["allow", "Deny"]), Some("Deny")),
        (json!([{"optionId": "n", "kind": "reject_once"}]), Some("n")),
        (json!(["red", "green"]), None),
    ] {
        let server = chooser(options);
        let result = new_reply(&server, &new_question(&server).await, "decline", "").await;
        let task = server.client().get(task_id(&result)).await.unwrap();
        assert!(last_words(&result).contains("declined"), "{result}");
        match answer {
            Some(answer) => assert_eq!(
                task["status"]["message"]["parts"][0]["data"]["text"],
                answer
            ),
            None => assert_eq!(state(&task), "CANCELED"),
        }
    }
}

#[tokio::test]
async fn a_decline_whose_denial_is_refused_cancels_the_task() {
    // The task has room for this option in the question, but not again in the answer.
    let options = json!([{"kind": "reject_once", "optionId": "n".repeat(100_000)}]);
    let server = chooser_with(options, &["--max-task-bytes", "150KiB"]);
    let result = new_reply(&server, &new_question(&server).await, "decline", "").await;
    assert_eq!(result["_meta"]["a2ad/state"], "TASK_STATE_CANCELED");
}

#[tokio::test]
async fn a_decline_after_an_approval_is_not_reported_as_a_denial() {
    let server = Server::start(&[]);
    let asked = new_question(&server).await;
    new_reply(&server, &asked, "accept", "echo approved").await;
    let late = new_reply(&server, &asked, "decline", "").await;
    assert_eq!(last_words(&late), "approved");
}

#[tokio::test]
async fn the_old_revisions_have_no_request_state() {
    let server = Server::start(&[]);
    let task = server.client().ask().await;
    let state = format!("demo/{task}/0/{}/0", u32::MAX);
    let params = json!({"name": "demo", "arguments": {"taskId": task}, "requestState": state});
    let session = Session::with_forms(&server).await;
    let mut call = session.post(message(Some(1), "tools/call", params)).await;
    assert_eq!(call.news().await.unwrap()["method"], "elicitation/create");
}

#[tokio::test]
async fn a_stale_decline_leaves_the_next_question_alone() {
    let server = Server::start(&[]);
    let first = new_question(&server).await;
    new_reply(&server, &first, "accept", "ask").await;
    let second = new_reply(&server, &first, "decline", "").await;
    let done = new_reply(&server, &second, "accept", "echo done").await;
    assert_eq!(done["content"][0]["text"], "done");
}

#[tokio::test]
async fn after_ten_rounds_the_model_gets_the_tasks_id_and_goes_on() {
    let server = Server::start(&[]);
    let mut result = new_question(&server).await;
    for _ in 0..10 {
        assert_eq!(result["resultType"], "input_required");
        result = new_reply(&server, &result, "accept", "ask").await;
    }
    let task = task_id(&result);
    assert!(
        last_words(&result).contains(&format!("only the taskId \"{task}\"")),
        "{result}"
    );
    let again = new_call(&server, json!({"arguments": {"taskId": task}})).await;
    let done = new_reply(&server, &again.result().await, "accept", "echo done").await;
    assert_eq!(done["content"][0]["text"], "done");
}

#[tokio::test]
async fn a_form_is_canceled_with_its_call_and_a_late_answer_does_nothing() {
    let server = Server::start(&[]);
    let (session, client) = (Session::with_forms(&server).await, server.client());
    let task = client.ask().await;
    let mut call = session.start(1, "demo", json!({"taskId": task})).await;
    let form = call.news().await.unwrap();
    session.cancel(1).await;
    let cancel = call.news().await.unwrap();
    assert_eq!(cancel["method"], "notifications/cancelled");
    assert_eq!(cancel["params"]["requestId"], form["id"]);
    assert_eq!(call.news().await, None);
    session.reply(&form, "accept", "echo late").await;
    assert_eq!(state(&client.get(&task).await.unwrap()), "INPUT_REQUIRED");

    // So is one whose question is answered elsewhere.
    let mut call = session.start(2, "demo", json!({"taskId": task})).await;
    let form = call.news().await.unwrap();
    client.answer(&task, "echo elsewhere").await.unwrap();
    assert_eq!(
        call.news().await.unwrap()["params"]["requestId"],
        form["id"]
    );
    assert_eq!(call.result().await["content"][0]["text"], "elsewhere");
}

#[tokio::test]
async fn a_call_can_wait_for_authorization() {
    let server = Server::start(&[]);
    let session = Session::with_forms(&server).await;
    let asked = session.call("demo", json!({"message": "auth"})).await;
    assert!(last_words(&asked).contains("May I go on?"), "{asked}");
    let task = task_id(&asked);
    // It returns for a new request, and for the end.
    for (answer, words) in [("auth", "May I go on?"), ("echo granted", "granted")] {
        let mut call = session.start(2, "demo", json!({"taskId": task})).await;
        assert_eq!(
            call.next().await.unwrap()["params"]["message"],
            "May I go on?"
        );
        server.client().answer(task, answer).await.unwrap();
        assert!(last_words(&call.result().await).contains(words));
    }
}

#[tokio::test]
async fn choices_have_the_form_of_the_clients_revision() {
    let labelled = chooser(json!([{"optionId": "a", "name": "Apple"}, "b"]));
    let plain = chooser(json!(["a", "b"]));
    let titled = json!({"oneOf": [{"const": "a", "title": "Apple"}, {"const": "b", "title": "b"}]});
    for (server, revision, mut expected) in [
        (
            &labelled,
            "2025-06-18",
            json!({"enum": ["a", "b"], "enumNames": ["Apple", "b"]}),
        ),
        (&labelled, "2025-11-25", titled.clone()),
        (&labelled, NEW, titled),
        (&plain, "2025-11-25", json!({"enum": ["a", "b"]})),
    ] {
        let form = if revision == NEW {
            new_question(server).await["inputRequests"]["question"].take()
        } else {
            let session = Session::in_revision(server, revision, json!({"elicitation": {}})).await;
            let mut call = session.start(1, "demo", json!({"message": "go"})).await;
            call.news().await.unwrap()
        };
        (expected["type"], expected["title"]) = ("string".into(), "Answer".into());
        assert_eq!(
            form["params"]["requestedSchema"]["properties"]["answer"],
            expected
        );
    }
}
