//! `--mode acp`, against an agent that each test plays. `tests/external/acp` has the real agents.

mod dialects;
mod faults;
mod permissions;
mod sharing;

use crate::support::common::*;
use crate::support::fake_acp::{Host, SESSION, say_in};
use crate::support::shell::{all_gone, any_alive, ending, note, partial};
use rustix::process::{Pid, Signal, kill_process};

on_every_setup!(a_session_comes_back_after_an_idle_stop);

#[tokio::test]
async fn streams_the_answer_and_reports_progress() {
    let mut host = Host::start(&[]);
    let (mut agent, prompted) = host.begin("c").await;
    assert_eq!(
        prompted.request["params"],
        json!({"sessionId": SESSION, "prompt": [{"type": "text", "text": "hello"}]})
    );
    let events = host.client.subscribe(&prompted.task).await.unwrap();

    let text_of = |kind: &str, id: &str, text: &str| json!({"sessionUpdate": kind, "messageId": id, "content": {"type": "text", "text": text}});
    let plan = json!({"sessionUpdate": "plan", "entries": [
        {"content": "Read", "status": "completed"}, {"content": "Write", "status": "in_progress"}]});
    let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
    for update in [
        text_of("agent_thought_chunk", "a", "Hmm"),
        text_of("agent_message_chunk", "a", "Hel"),
        plan.clone(),
        text_of("agent_message_chunk", "a", "lo."),
        json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "\u{1b}[1mls\u{1b}[0m", "locations": deep}),
        json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed", "rawOutput": "x".repeat(20_000)}),
        json!({"sessionUpdate": "usage_update", "used": 5, "size": 100}),
        json!({"sessionUpdate": "from_a_later_version"}),
        text_of("agent_message_chunk", "b", "Done."),
    ] {
        agent.update(update).await;
    }
    let foreign =
        json!({"sessionId": "other", "update": text_of("agent_message_chunk", "b", "not ours")});
    agent
        .write(json!({"method": "session/update", "params": foreign}))
        .await;
    let task = host.complete(&mut agent, &prompted).await;
    assert_eq!(
        artifact(&task, "output")["parts"],
        json!([{"text": "Hello.\n\nDone."}])
    );
    assert!(partial(&task).is_empty());

    let events = events.rest().await;
    let notes = events
        .iter()
        .map(|event| &event["statusUpdate"]["status"]["message"]);
    let notes: Vec<&Value> = notes.filter(|note| !note.is_null()).collect();
    assert_eq!(
        notes.iter().map(|note| text(note)).collect::<Vec<_>>(),
        [
            "Thinking: Hmm",
            "Plan: 1 of 2 steps done. Now: Write",
            "Tool call: ls",
            "Tool finished: ls",
            "The conversation fills 5 of 100 tokens."
        ]
    );
    assert_eq!(notes[1]["parts"][1]["data"], plan);
    let finished = &notes[3]["parts"][1]["data"];
    assert_eq!(
        (&finished["status"], finished.get("rawOutput")),
        (&json!("completed"), None)
    );
}

#[tokio::test]
async fn only_the_first_process_starts_alone() {
    let mut host = Host::start(&["--workers", "3"]);
    for context in ["one", "two", "three"] {
        let task = host.submit(context, "hello").await;
        host.client.wait_for(&task, "WORKING").await;
    }
    let mut first = host.initialized(json!({})).await;
    assert_eq!(host.started().len(), 1);
    let session = json!({"sessionId": SESSION});
    first.serve("session/new", session).await;
    // Neither of these answers, so neither waited for the other.
    let _others = [host.accept().await, host.accept().await];
}

#[tokio::test]
async fn each_context_of_each_caller_has_its_own_process_and_folder() {
    let launch = Launch::new().file(
        "tokens",
        "ann:token-of-ann-0123456789\nbob:token-of-bob-0123456789\n",
    );
    let mut host = Host::on(
        launch,
        &[
            "--tokens",
            "tokens",
            "--context-dir",
            "contexts",
            "--sandbox=off",
        ],
    );
    let mut folders = Vec::new();
    let mut agents = Vec::new();
    for (caller, context) in [("bob", "one"), ("ann", "one"), ("ann", "two")] {
        host.client = host
            .server
            .client()
            .with_token(&format!("token-of-{caller}-0123456789"));
        let task = host.submit(context, "first").await;
        let mut agent = host.initialized(json!({})).await;
        let params = agent
            .serve("session/new", json!({"sessionId": SESSION}))
            .await;
        let folder = std::path::PathBuf::from(params["cwd"].as_str().unwrap());
        assert!(folder.is_absolute() && folder.is_dir() && !folders.contains(&folder));
        folders.push(folder);
        let prompted = agent.prompted(task).await;
        host.complete(&mut agent, &prompted).await;
        agents.push(agent);
    }

    // What an agent says between tasks belongs to none.
    let agent = &mut agents[1];
    agent.chunk("stray").await;
    agent.sync().await;
    let (second, third) = (
        host.submit("one", "second").await,
        host.submit("one", "third").await,
    );
    let prompted = agent.prompted(second).await;
    assert_eq!(state(&host.client.get(&third).await.unwrap()), "SUBMITTED");
    assert_eq!(host.complete(agent, &prompted).await.get("artifacts"), None);
    let prompted = agent.prompted(third).await;
    host.complete(agent, &prompted).await;
    assert_eq!(host.started().len(), 3);
}

async fn a_session_comes_back_after_an_idle_stop(setup: Setup) {
    let mut host = Host::on(Launch::on(setup), &["--worker-idle", "10ms"]);
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    all_gone(&agent.pids).await;

    // The agent claims both ways, and only a load works.
    let task = host.submit("c", "again").await;
    let mut agent = host
        .initialized(json!({"loadSession": true, "sessionCapabilities": {"resume": {}}}))
        .await;
    let resume = agent.expect("session/resume").await;
    agent.refuse(&resume, -32601, "Method not found").await;
    let load = agent.expect("session/load").await;
    assert_eq!(load["params"]["sessionId"], SESSION);
    agent.chunk("replayed").await;
    agent.reply(&load, Value::Null).await;
    let prompted = agent.prompted(task).await;
    agent.chunk("new").await;
    let task = host.complete(&mut agent, &prompted).await;
    assert_eq!(text(artifact(&task, "output")), "new");
}

#[tokio::test]
async fn workers_bounds_the_processes_and_the_longest_idle_makes_room() {
    let mut host = Host::start(&["--workers", "2", "--max-running", "9"]);
    let (mut first, one) = host.begin("one").await;
    let (mut second, two) = host.begin("two").await;
    let task = host.submit("three", "waits").await;
    host.client.wait_for(&task, "WORKING").await;
    host.complete(&mut first, &one).await;
    let mut third = host.initialized(json!({})).await;
    assert!(!any_alive(&first.pids));
    third
        .serve("session/new", json!({"sessionId": SESSION}))
        .await;
    let three = third.prompted(task).await;
    host.complete(&mut second, &two).await;
    host.complete(&mut third, &three).await;

    let task = host.submit("one", "back").await;
    let mut first = host
        .initialized(json!({"sessionCapabilities": {"resume": {}}}))
        .await;
    assert!(!any_alive(&second.pids) && any_alive(&third.pids));
    assert_eq!(
        first.serve("session/resume", json!({})).await["sessionId"],
        SESSION
    );
    let prompted = first.prompted(task).await;
    host.complete(&mut first, &prompted).await;
}

#[tokio::test]
async fn two_new_contexts_stop_only_two_idle_sessions() {
    for exits_first in [0, 1] {
        let mut host = Host::start(&["--workers", "3"]);
        let mut agents = Vec::new();
        for context in ["one", "two", "three"] {
            let (mut agent, prompted) = host.begin(context).await;
            host.complete(&mut agent, &prompted).await;
            agents.push(agent);
        }
        let pid = |index: usize| {
            let pid = agents[index].pids.split(' ').next().unwrap();
            Pid::from_raw(pid.parse().unwrap()).unwrap()
        };
        // The two oldest are slow to exit, so both turns wait when the first place comes free.
        for index in [0, 1] {
            kill_process(pid(index), Signal::STOP).unwrap();
        }
        for context in ["four", "five"] {
            let task = host.submit(context, "hello").await;
            host.client.wait_for(&task, "WORKING").await;
        }
        // On a slow machine the server has killed it already.
        let _ = kill_process(pid(exits_first), Signal::CONT);
        let _new = [host.accept().await, host.accept().await];

        let task = host.submit("three", "again").await;
        let prompted = agents[2].prompted(task).await;
        host.complete(&mut agents[2], &prompted).await;
    }
}

#[tokio::test]
async fn a_session_that_cannot_be_restored_starts_anew_and_says_so() {
    let mut host = Host::start(&["--worker-idle", "10ms"]);
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    all_gone(&agent.pids).await;

    let task = host.submit("c", "again").await;
    let mut agent = host.initialized(json!({})).await;
    agent
        .serve("session/new", json!({"sessionId": "fresh"}))
        .await;
    let prompted = agent.prompted(task).await;
    assert_eq!(prompted.request["params"]["sessionId"], "fresh");
    eventually("the status says so", async || {
        note(&host.client.get(&prompted.task).await.unwrap())
            .contains("starts anew")
            .then_some(())
    })
    .await;
    // A blocking send sees only the ending.
    let done = host.complete(&mut agent, &prompted).await;
    assert!(note(&done).contains("starts anew"), "{done}");
    assert_eq!(done["status"]["message"]["metadata"]["a2ad.warning"], true);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn a_replica_loads_a_session_that_another_has_gone_on_with() {
    let database = Database::new(Store::Postgres);
    let start = || Host::start(&["--store", &database.url]);
    let go_on = async |host: &mut Host| {
        let task = host.submit("c", "more").await;
        let mut agent = host.initialized(json!({"loadSession": true})).await;
        agent.serve("session/load", json!({})).await;
        let prompted = agent.prompted(task).await;
        host.complete(&mut agent, &prompted).await;
    };
    let (mut home, mut other) = (start(), start());
    let (mut stale, prompted) = home.begin("c").await;
    home.complete(&mut stale, &prompted).await;

    // A context leaves its replica only if that one does not respond.
    home.server.signal(Signal::STOP);
    go_on(&mut other).await;
    home.server.signal(Signal::CONT);
    drop(other);
    assert!(any_alive(&stale.pids));
    go_on(&mut home).await;
    assert!(!any_alive(&stale.pids));
}

#[tokio::test]
async fn a_cancel_keeps_the_partial_answer_and_leaves_no_process() {
    let mut host = Host::start(&["--cancel-grace", "10m"]);
    let (mut agent, prompted) = host.begin("c").await;
    let (bystander, _) = host.begin("other").await;
    agent.chunk("so far").await;
    let wind_up = async {
        assert_eq!(
            agent.expect("session/cancel").await["params"]["sessionId"],
            SESSION
        );
        agent.chunk(", and last words").await;
        // Some agents report a canceled prompt as finished.
        agent
            .reply(&prompted.request, json!({"stopReason": "end_turn"}))
            .await;
    };
    let (task, ()) = tokio::join!(host.client.cancel(&prompted.task), wind_up);
    let task = task.unwrap();
    assert_eq!(ending(&task), ("CANCELED", "client"));
    assert_eq!(text(artifact(&task, "output")), "so far, and last words");
    assert_eq!(partial(&task), ["output"]);
    assert!(!any_alive(&agent.pids) && any_alive(&bystander.pids));
}

#[tokio::test]
async fn files_travel_both_ways_as_blocks_or_as_saved_files() {
    let mut host = Host::start(&[]);
    let with_parts = |parts: Value| {
        let mut request = say_in("c", "");
        request["message"]["parts"] = parts;
        request
    };
    let request = with_parts(json!([
        {"raw": "AAE=", "filename": "a.png"},
        {"raw": "aGk=", "filename": "my notes.txt"},
        {"url": "https://example.com/a", "mediaType": "text/html"},
        {"data": {"n": 1}},
    ]));
    let task = host.client.submit(request).await.unwrap();
    let mut agent = host
        .initialized(json!({"promptCapabilities": {"image": true, "embeddedContext": true}}))
        .await;
    agent
        .serve("session/new", json!({"sessionId": SESSION}))
        .await;
    let prompted = agent.prompted(task).await;
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAE="});
    assert_eq!(
        prompted.request["params"]["prompt"],
        json!([
            image,
            {"type": "resource", "resource": {"uri": "attachment:my%20notes.txt", "mimeType": "text/plain", "text": "hi"}},
            {"type": "resource_link", "uri": "https://example.com/a", "name": "part-2", "mimeType": "text/html"},
            {"type": "text", "text": r#"{"n":1}"#},
        ])
    );
    agent.chunk("See:").await;
    agent
        .update(json!({"sessionUpdate": "agent_message_chunk", "content": image}))
        .await;
    let task = host.complete(&mut agent, &prompted).await;
    assert_eq!(
        artifact(&task, "output")["parts"],
        json!([{"text": "See:"}, {"raw": "AAE=", "mediaType": "image/png"}])
    );

    let request = with_parts(
        json!([{"raw": "AAE=", "mediaType": "audio/wav"}, {"raw": "AAE=", "filename": "../q 1.xlsx"}]),
    );
    let prompted = agent
        .prompted(host.client.submit(request).await.unwrap())
        .await;
    for index in [0, 1] {
        let link = &prompted.request["params"]["prompt"][index];
        assert_eq!(link["type"], "resource_link");
        let path = reqwest::Url::parse(link["uri"].as_str().unwrap())
            .unwrap()
            .to_file_path()
            .unwrap();
        assert_eq!(std::fs::read(path).unwrap(), [0, 1]);
    }
    let shown = json!([{"type": "content", "content": image}]);
    agent.update(json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Plot", "content": shown})).await;
    let task = host.complete(&mut agent, &prompted).await;
    assert_eq!(artifact(&task, "tool-t")["parts"][0]["raw"], "AAE=");
}

#[tokio::test]
async fn a_follow_up_gets_the_referenced_artifacts_as_attachments_partial_ones_too() {
    let mut host = Host::start(&[]);
    let (mut agent, drafting) = host.begin("old").await;
    agent.chunk("Half a dra").await;
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAE="});
    agent.update(json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "../Plot", "content": [{"content": image}]})).await;
    agent.sync().await;
    let stop = async {
        agent.expect("session/cancel").await;
        agent
            .reply(&drafting.request, json!({"stopReason": "cancelled"}))
            .await;
    };
    let (canceled, ()) = tokio::join!(host.client.cancel(&drafting.task), stop);
    assert_eq!(partial(&canceled.unwrap()), ["output"]);

    for (context, takes_blocks) in [("blocks", true), ("files", false)] {
        let mut request = say_in(context, "go on");
        request["message"]["referenceTaskIds"] = json!([drafting.task, "unknown"]);
        let task = host.client.submit(request).await.unwrap();
        let takes = json!({"image": takes_blocks, "embeddedContext": takes_blocks});
        let mut agent = host.initialized(json!({"promptCapabilities": takes})).await;
        agent
            .serve("session/new", json!({"sessionId": SESSION}))
            .await;
        let prompted = agent.prompted(task).await;
        let [words, draft, plot] = &prompted.request["params"]["prompt"].as_array().unwrap()[..]
        else {
            panic!("{}", prompted.request);
        };
        assert_eq!(words["text"], "go on");
        let name = format!("task-{}-output", drafting.task);
        if takes_blocks {
            assert_eq!(draft["resource"]["text"], "Half a dra");
            assert!(
                draft["resource"]["uri"].as_str().unwrap().contains(&name),
                "{draft}"
            );
            assert_eq!(plot, &image);
        } else {
            let read = |link: &Value| {
                let url = reqwest::Url::parse(link["uri"].as_str().unwrap()).unwrap();
                std::fs::read(url.to_file_path().unwrap()).unwrap()
            };
            assert_eq!(
                (read(draft), read(plot)),
                (b"Half a dra".into(), vec![0, 1])
            );
            assert!(draft["name"].as_str().unwrap().contains(&name), "{draft}");
        }
        host.complete(&mut agent, &prompted).await;
    }
}

#[tokio::test]
async fn unicode_line_breaks_reach_the_agent_as_escapes() {
    let mut host = Host::start(&[]);
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    let text = "a\u{2028}b\u{2029}c\u{85}d";
    let prompted = agent.prompted(host.submit("c", text).await).await;
    assert_eq!(prompted.request["params"]["prompt"][0]["text"], text);
}

#[tokio::test]
async fn references_that_are_too_large_together_leave_the_older_out_with_a_warning() {
    let mut host = Host::start(&["--max-task-bytes", "64KiB"]);
    let (mut agent, older) = host.begin("c").await;
    agent.chunk(&"a".repeat(40_000)).await;
    host.complete(&mut agent, &older).await;
    let newer = agent.prompted(host.submit("c", "more").await).await;
    agent.chunk(&"b".repeat(40_000)).await;
    host.complete(&mut agent, &newer).await;

    let mut request = say_in("c", "compare");
    request["message"]["referenceTaskIds"] = json!([older.task, newer.task]);
    let prompted = agent
        .prompted(host.client.submit(request).await.unwrap())
        .await;
    let prompt = prompted.request["params"]["prompt"].to_string();
    assert!(
        prompt.contains(&newer.task) && !prompt.contains(&older.task),
        "{prompt}"
    );
    let warning = note(&host.complete(&mut agent, &prompted).await);
    assert!(warning.contains("only the newest"), "{warning}");
}
