//! Remote servers that break off, lag, mislead or speak nonsense.

use std::io::Write;
use std::net::TcpStream;

use super::scripted::{self, Call, Scripted, chunk, error, events, result, task, whole};
use super::*;

fn front_of(far: &Scripted) -> Server {
    let header = "x-key: hunter2";
    Server::start(&[
        "--remote",
        &far.url,
        "--remote-header",
        header,
        "--max-task-bytes",
        "1MiB",
    ])
}

/// The texts of the artifact updates that a client of the front server gets, with spaces between them.
async fn streamed(far: &Scripted) -> String {
    let front = front_of(far);
    let stream = front
        .client()
        .stream("SendStreamingMessage", say("go"))
        .await;
    let all = stream.unwrap().rest().await;
    let updates = all.iter().filter_map(|it| it.get("artifactUpdate"));
    Vec::from_iter(updates.map(|it| text(&it["artifact"]))).join(" ")
}

fn snapshot(state: &str, parts: &[&str]) -> Value {
    json!({"task": task(state, parts)})
}

#[tokio::test]
async fn a_broken_stream_leaves_no_gap_and_no_repeat() {
    let far = Scripted::agent(|call, out| match (&*call.method, call.number) {
        ("SendStreamingMessage", _) => {
            events(out, &[snapshot("WORKING", &[]), chunk("a"), chunk("é")])
        }
        // Its store lags behind its stream, then it is away, and then it has joined the parts.
        ("GetTask", 0) => result(out, task("WORKING", &["a"])),
        ("GetTask", 1) => whole(out, "502 Bad Gateway", &Value::Null),
        ("GetTask", 2) => result(out, task("WORKING", &["aéc"])),
        ("SubscribeToTask", _) => events(out, &[snapshot("WORKING", &["aé", "cd"]), chunk("e")]),
        _ => result(out, task("COMPLETED", &["aécdef", "g"])),
    });
    let front = front_of(&far);
    let stream = front
        .client()
        .stream("SendStreamingMessage", say("go"))
        .await;
    let all = stream.unwrap().rest().await;
    let updates: Vec<_> = all
        .iter()
        .filter_map(|it| it.get("artifactUpdate"))
        .collect();
    let texts: Vec<_> = updates.iter().map(|it| text(&it["artifact"])).collect();
    assert_eq!(texts, ["a", "é", "c", "d", "e", "fg"]);
    assert!(updates[1..].iter().all(|update| update["append"] == true));
    assert_eq!(state(all.last().unwrap()), "COMPLETED");
    assert_eq!((far.calls("Send").len(), far.calls("Cancel").len()), (1, 0));
}

#[tokio::test]
async fn a_chunk_that_is_in_the_snapshot_and_follows_it_is_passed_on_once() {
    let far = Scripted::agent(|call, out| match (&*call.method, call.number) {
        ("SendStreamingMessage", _) => events(out, &[snapshot("WORKING", &["a"])]),
        ("GetTask", 0) => result(out, task("WORKING", &["a"])),
        ("SubscribeToTask", 0) => events(
            out,
            &[
                snapshot("WORKING", &["a", "b", "c"]),
                chunk("b"),
                chunk("c"),
            ],
        ),
        // This one looks like a repeat, and is none.
        ("GetTask", 1) => result(out, task("WORKING", &["a", "b", "c"])),
        ("SubscribeToTask", 1) => events(out, &[snapshot("WORKING", &["a", "b", "c"]), chunk("c")]),
        // After a new one, nothing is in doubt.
        ("GetTask", 2) => result(out, task("WORKING", &["a", "b", "c", "c"])),
        ("SubscribeToTask", _) => events(
            out,
            &[
                snapshot("WORKING", &["a", "b", "c", "c"]),
                chunk("d"),
                chunk("a"),
            ],
        ),
        _ => result(out, task("COMPLETED", &["abccda", "e"])),
    });
    assert_eq!(streamed(&far).await, "a bc c d a e");
}

#[tokio::test]
async fn a_repeat_is_found_after_an_update_of_another_artifact() {
    let far = Scripted::agent(|call, out| match (&*call.method, call.number) {
        ("SendStreamingMessage", _) => events(out, &[snapshot("WORKING", &["a"])]),
        ("GetTask", 0) => result(out, task("WORKING", &["a"])),
        ("SubscribeToTask", _) => {
            let mut other = chunk("x");
            other["artifactUpdate"]["artifact"]["artifactId"] = "other".into();
            events(out, &[snapshot("WORKING", &["a"]), other, chunk("a")]);
        }
        _ => result(out, task("COMPLETED", &["a"])),
    });
    assert_eq!(streamed(&far).await, "a x");
}

/// The task that results if each subscription has the part `a` and then `update`, and the remote task then fails.
async fn after_doubtful(update: Value, parts: &'static [&str]) -> Value {
    let far = Scripted::agent(move |call, out| match (&*call.method, call.number) {
        ("SendStreamingMessage", _) => events(out, &[snapshot("WORKING", &["a"])]),
        ("GetTask", 0) => result(out, task("WORKING", &["a"])),
        ("SubscribeToTask", _) => events(out, &[snapshot("WORKING", &["a"]), update.clone()]),
        _ => result(out, task("FAILED", parts)),
    });
    front_of(&far).client().run("go").await
}

#[tokio::test]
async fn an_update_that_looks_like_a_repeat_still_closes_or_renames_its_artifact() {
    let mut last = chunk("a");
    last["artifactUpdate"]["lastChunk"] = true.into();
    for parts in [&["a"][..], &["a", "a"]] {
        let done = after_doubtful(last.clone(), parts).await;
        assert_eq!(text(artifact(&done, "output")), parts.concat());
        assert!(crate::support::shell::partial(&done).is_empty(), "{done}");
    }
    last["artifactUpdate"]["append"] = false.into();
    last["artifactUpdate"]["artifact"]["name"] = "final".into();
    let done = after_doubtful(last, &["a"]).await;
    assert_eq!(done["artifacts"][0]["name"], "final");
}

#[tokio::test]
async fn an_agent_that_repeats_itself_is_followed_by_a_stream_again() {
    let far = Scripted::agent(|call, out| match (&*call.method, call.number) {
        ("SendStreamingMessage", _) => events(out, &[snapshot("WORKING", &["a"])]),
        ("GetTask", count @ ..6) => result(out, task("WORKING", &vec!["a"; count + 1])),
        ("SubscribeToTask", count) => {
            let first = snapshot("WORKING", &vec!["a"; count + 1]);
            events(out, &[first, chunk("a"), chunk("b")]);
        }
        _ => result(out, task("COMPLETED", &["aaaaaaabc"])),
    });
    assert_eq!(streamed(&far).await, "a a a a a a a b c");
}

#[tokio::test]
async fn an_artifact_that_was_replaced_meanwhile_is_replaced() {
    for last in ["new", "newer, and longer"] {
        let far = Scripted::agent(move |call, out| match &*call.method {
            "SendStreamingMessage" => events(out, &[snapshot("WORKING", &["a draft"])]),
            _ => result(out, task("COMPLETED", &[last])),
        });
        let done = front_of(&far).client().run("go").await;
        assert_eq!(text(artifact(&done, "output")), last);
    }
}

#[tokio::test]
async fn a_bad_answer_fails_its_own_task_and_nothing_is_sent_twice() {
    type Answer = fn(&mut TcpStream);
    let endless: Answer = |out| {
        events(out, &[]);
        while out.write_all(&[b'x'; 4096]).is_ok() {}
    };
    let cases: [(Answer, _, _, _); 8] = [
        (|_| {}, "FAILED", "crash", "not known whether"),
        (
            |out| whole(out, "504 Timeout", &Value::Null),
            "FAILED",
            "crash",
            "not known whether",
        ),
        (
            |out| whole(out, "200 OK", &json!("<html>")),
            "FAILED",
            "protocol",
            "not known whether",
        ),
        (
            |out| events(out, &[json!({"task": {}})]),
            "FAILED",
            "protocol",
            "no id",
        ),
        (
            |out| events(out, &[snapshot("UNSPECIFIED", &[])]),
            "FAILED",
            "protocol",
            "no state",
        ),
        (endless, "FAILED", "limit", "too large"),
        (
            |out| error(out, -32602, "too polite"),
            "REJECTED",
            "",
            "too polite",
        ),
        (
            |out| whole(out, "401 No", &json!({"error": "bad key hunter2"})),
            "FAILED",
            "",
            "bad key ***",
        ),
    ];
    let far = Scripted::agent(
        move |call, out| match (&*call.method, cases.get(call.number)) {
            ("SendStreamingMessage", Some((answer, ..))) => answer(out),
            ("SendStreamingMessage", None) => events(out, &[snapshot("COMPLETED", &["fine"])]),
            _ => result(out, task("CANCELED", &[])),
        },
    );
    let front = front_of(&far);
    for (sent, (_, wanted, why, said)) in (1..).zip(cases) {
        let ended = front.client().run("go").await;
        assert_eq!((state(&ended), reason(&ended)), (wanted, why), "{ended}");
        assert!(words(&ended).contains(said), "{ended}");
        assert_eq!(far.calls("Send").len(), sent);
    }
    assert_eq!(state(&front.client().run("go").await), "COMPLETED");
}

#[tokio::test]
async fn an_answer_whose_call_broke_is_looked_for_and_never_sent_again() {
    for (after, wanted) in [("COMPLETED", "COMPLETED"), ("INPUT_REQUIRED", "FAILED")] {
        let far = Scripted::agent(move |call, out| match (&*call.method, call.number) {
            ("SendStreamingMessage", 0) => events(out, &[snapshot("INPUT_REQUIRED", &[])]),
            ("SendStreamingMessage", 1) => error(out, -32602, "say yes or no"),
            ("SendStreamingMessage", _) => {}
            ("GetTask", 0) => result(out, task("INPUT_REQUIRED", &[])),
            _ => result(out, task(after, &[])),
        });
        let front = front_of(&far);
        let (client, asked) = (front.client(), front.client().run("go").await);
        let refused = client.answer(id(&asked), "maybe").await.unwrap();
        assert_eq!(state(&refused), "INPUT_REQUIRED");
        assert!(words(&refused).contains("say yes or no"), "{refused}");
        assert_eq!(
            state(&client.answer(id(&asked), "yes").await.unwrap()),
            wanted
        );
        assert_eq!(far.calls("Send").len(), 3);
    }
}

#[tokio::test]
async fn an_authorization_may_come_by_another_way() {
    let (grant, granted) = std::sync::mpsc::channel::<()>();
    let granted = parking_lot::Mutex::new(granted);
    let far = Scripted::agent(move |_, out| {
        events(out, &[snapshot("AUTH_REQUIRED", &[])]);
        let _ = granted.lock().recv();
        let _ = write!(
            out,
            "data: {}\n\n",
            json!({"result": snapshot("COMPLETED", &[])})
        );
    });
    let front = front_of(&far);
    let task = front.client().submit(say("go")).await.unwrap();
    front.client().wait_for(&task, "AUTH_REQUIRED").await;
    drop(grant);
    front.client().wait_for(&task, "COMPLETED").await;
}

#[tokio::test]
async fn a_task_whose_id_comes_after_our_ending_is_canceled() {
    let (answer, may_answer) = std::sync::mpsc::channel::<()>();
    let may_answer = parking_lot::Mutex::new(may_answer);
    let far = Scripted::agent(move |call, out| match &*call.method {
        "CancelTask" => result(out, task("CANCELED", &[])),
        _ => {
            let _ = may_answer.lock().recv();
            events(out, &[snapshot("WORKING", &[])]);
        }
    });
    let options = [
        "--task-timeout",
        "1s",
        "--cancel-grace",
        "10ms",
        "--remote",
        &far.url,
    ];
    let front = Server::start(&options);
    assert_eq!(reason(&front.client().run("go").await), "deadline");
    drop(answer);
    let cancel = eventually("it is canceled", async || far.calls("Cancel").pop()).await;
    assert_eq!(cancel.params["id"], "far");
}

#[tokio::test]
async fn a_server_that_chooses_its_contexts_is_given_them_back() {
    let far = Scripted::agent(|call, out| {
        let mut done = snapshot("COMPLETED", &[]);
        done["task"]["contextId"] = "theirs".into();
        match call.params["message"]["contextId"].as_str() {
            None | Some("theirs") => events(out, &[done]),
            Some(_) => error(out, -32602, "unknown contextId"),
        }
    });
    let front = front_of(&far);
    let first = front.client().run("go").await;
    let mut next = say("again");
    next["message"]["contextId"] = first["contextId"].clone();
    assert_eq!(
        state(&front.client().send(next).await.unwrap()),
        "COMPLETED"
    );
    assert_eq!(
        far.calls("Send")[2].params["message"]["contextId"],
        "theirs"
    );
}

#[tokio::test]
async fn no_card_and_no_redirect_leads_a_credential_elsewhere() {
    let other = Scripted::agent(|_, out| events(out, &[snapshot("COMPLETED", &["done"])]));
    let [to_card, to_call] = [(); 2].map(|()| format!("307 Go\r\nlocation: {}/", other.url));
    let elsewhere = scripted::card(&other.url);
    let by_card = Scripted::start(move |call, out| match &*call.method {
        "card" => whole(out, "200 OK", &elsewhere),
        _ => whole(out, "404 Not Found", &Value::Null),
    });
    let moved_card = Scripted::start(move |_, out| whole(out, &to_card, &Value::Null));
    let moved_call = Scripted::agent(move |_, out| whole(out, &to_call, &Value::Null));

    for (named, wanted, code) in [
        (by_card, "COMPLETED", 0),
        (moved_card, "FAILED", 6),
        (moved_call, "FAILED", 6),
    ] {
        let front = front_of(&named);
        assert_eq!(state(&front.client().run("go").await), wanted);
        let run = cli::run(
            &front,
            &["send", "go", "--addr", &named.url, "--token", "hunter2"],
        );
        assert_eq!(run.code, code, "{run:?}");
        assert!(named.calls("").iter().all(has_credential));
    }
    assert_eq!(other.calls("").len(), 2);
    assert!(!other.calls("").iter().any(has_credential));
}

fn has_credential(call: &Call) -> bool {
    call.head.contains("hunter2")
}

#[tokio::test]
async fn a_task_whose_id_never_came_is_found_by_its_message() {
    let sent = parking_lot::Mutex::new(Value::Null);
    let far = Scripted::agent(move |call, out| match &*call.method {
        "SendStreamingMessage" => *sent.lock() = call.params["message"].clone(),
        "ListTasks" => {
            assert_eq!(call.params["contextId"], sent.lock()["contextId"]);
            let [mut other, mut own] = [(); 2].map(|()| task("WORKING", &[]));
            (other["id"], own["history"]) = ("other".into(), json!([*sent.lock()]));
            result(out, json!({"tasks": [other, own]}));
        }
        _ => result(out, task("COMPLETED", &["done"])),
    });
    let done = front_of(&far).client().run("go").await;
    assert_eq!((state(&done), remote_id(&done)), ("COMPLETED", "far"));
    assert_eq!(far.calls("Send").len(), 1);
}

#[tokio::test]
async fn a_failure_that_quotes_the_credential_is_stored_without_it() {
    let far = Scripted::agent(|_, out| {
        let mut failed = snapshot("FAILED", &[]);
        failed["task"]["status"]["message"] = say("hunter2 has expired")["message"].take();
        events(out, &[failed]);
    });
    for header in ["x-key: hunter2", "cookie: session=hunter2; theme=dark"] {
        let front = Server::start(&["--remote", &far.url, "--remote-header", header]);
        assert_eq!(words(&front.client().run("go").await), "*** has expired");
    }
}

#[tokio::test]
async fn a_bare_message_cannot_name_a_remote_task() {
    let forged = json!({"a2ad.remoteTask": "another's", "own": 1.5});
    let mut request = say("go");
    request["message"]["metadata"] = forged;
    let echo = request.clone();
    let far = Scripted::agent(move |_, out| events(out, std::slice::from_ref(&echo)));
    let reply = front_of(&far).client().call("SendMessage", request).await;
    let sent = far.calls("Send").remove(0).params;
    for passed in [reply.unwrap(), sent] {
        assert_eq!(passed["message"]["metadata"], json!({"own": 1.5}));
    }
}

on_every_setup!(tasks_that_race_in_a_context_may_each_be_given_one);

async fn tasks_that_race_in_a_context_may_each_be_given_one(setup: Setup) {
    let both_have_come = std::sync::Barrier::new(2);
    let far = Scripted::agent(move |call, out| {
        both_have_come.wait();
        let mut done = snapshot("COMPLETED", &[]);
        done["task"]["contextId"] = call.number.to_string().into();
        events(out, &[done]);
    });
    let front = Server::on(setup, &["--remote", &far.url]);
    let client = front.client();
    let send = || client.send(demo::with(say("go"), "message.contextId", "same"));
    let (first, second) = tokio::join!(send(), send());
    for task in [first.unwrap(), second.unwrap()] {
        assert_eq!(state(&task), "COMPLETED", "{task}");
    }
}

#[tokio::test]
async fn a_refused_token_is_reported_and_not_tried_elsewhere() {
    let other = Scripted::agent(|_, out| events(out, &[snapshot("COMPLETED", &[])]));
    let elsewhere = scripted::card(&other.url);
    let named = Scripted::start(move |call, out| match &*call.method {
        "card" => whole(out, "200 OK", &elsewhere),
        _ => whole(out, "401 No", &Value::Null),
    });
    let failed = front_of(&named).client().run("go").await;
    assert!(words(&failed).contains("Unauthenticated"), "{failed}");
    assert!(other.calls("").is_empty());
}

#[test]
fn the_commands_take_a_task_with_any_number_of_values() {
    let far = Scripted::agent(|_, out| {
        let mut done = task("COMPLETED", &["done"]);
        done["metadata"] = json!({"rows": vec![true; 500_001]});
        let text = json!({"result": done}).to_string();
        let _ = out.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{text}").as_bytes());
    });
    let run = a2ad().args(["get", "far", "--addr", &far.url]).output();
    let run = run.unwrap();
    assert!(run.status.success(), "{run:?}");
}
