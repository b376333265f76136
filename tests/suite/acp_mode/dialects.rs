//! What real agents do where ACP leaves room: logins, modes, errors, replays and background work.

use crate::support::common::*;
use crate::support::fake_acp::{Fake, Host, SESSION};
use crate::support::shell::{all_gone, ending, note};

async fn asks_for_a_login(host: &mut Host, methods: Value) -> (Fake, String) {
    let task = host.submit("c", "hello").await;
    let mut agent = host.accept().await;
    agent
        .serve(
            "initialize",
            json!({"protocolVersion": 1, "authMethods": methods}),
        )
        .await;
    let request = agent.expect("session/new").await;
    agent
        .refuse(&request, -32000, "Authentication required")
        .await;
    (agent, task)
}

#[tokio::test]
async fn logs_in_by_the_named_method_or_the_one_that_needs_no_person() {
    let methods = json!([{"id": "browser", "name": "Log in"}, {"id": "api-key", "name": "Key"}]);
    for (options, chosen) in [
        (&[][..], "api-key"),
        (&["--acp-auth", "browser"], "browser"),
    ] {
        let mut host = Host::start(options);
        let (mut agent, task) = asks_for_a_login(&mut host, methods.clone()).await;
        assert_eq!(
            agent.serve("authenticate", json!({})).await["methodId"],
            chosen
        );
        agent
            .serve("session/new", json!({"sessionId": SESSION}))
            .await;
        agent.prompted(task).await;
    }
    let mut host = Host::start(&[]);
    let (_agent, task) = asks_for_a_login(
        &mut host,
        json!([{"id": "one-api-key"}, {"id": "two", "type": "env_var"}]),
    )
    .await;
    let failed = note(&host.client.wait_for(&task, "FAILED").await);
    assert!(
        failed.contains("--acp-auth chooses among: one-api-key, two"),
        "{failed}"
    );
}

#[tokio::test]
async fn picks_the_mode_that_asks_and_says_so_if_there_is_none() {
    let modes = |listed: Value| json!({"sessionId": SESSION, "modes": {"currentModeId": "auto", "availableModes": listed}});
    let usual = modes(json!([{"id": "auto"}, {"id": "plan"}, {"id": "default"}]));
    let described = json!([{"value": "auto", "description": "Never ask for leave"}, {"value": "careful", "description": "Always ask"}]);
    let as_option = json!({"sessionId": SESSION, "configOptions": [{"id": "m", "category": "mode", "currentValue": "auto", "options": described}]});
    let groups = json!([
        {"group": "fast", "name": "Fast", "options": [described[0]]},
        {"group": "safe", "name": "Safe", "options": [{"value": "plan"}, described[1]]},
    ]);
    let grouped = json!({"sessionId": SESSION, "configOptions": [{"id": "m", "category": "mode", "currentValue": "auto", "options": groups}]});
    let without_category = json!({"sessionId": SESSION, "modes": {"availableModes": []}, "configOptions": [{"id": "mode", "currentValue": "auto", "options": groups}]});
    let set_option = "session/set_config_option";
    for (options, session, method, field, mode) in [
        (&[][..], &usual, "session/set_mode", "modeId", "default"),
        (
            &["--acp-mode", "plan"],
            &usual,
            "session/set_mode",
            "modeId",
            "plan",
        ),
        (&[], &as_option, set_option, "value", "careful"),
        (&[], &grouped, set_option, "value", "careful"),
        (
            &["--acp-mode", "plan"],
            &grouped,
            set_option,
            "value",
            "plan",
        ),
        (&[], &without_category, set_option, "value", "careful"),
    ] {
        let mut host = Host::start(options);
        let task = host.submit("c", "hello").await;
        let mut agent = host.initialized(json!({})).await;
        agent.serve("session/new", session.clone()).await;
        assert_eq!(agent.serve(method, json!({})).await[field], mode);
        agent.prompted(task).await;
    }

    let mut host = Host::start(&["--approve", "deny"]);
    let task = host.submit("c", "hello").await;
    let mut agent = host.initialized(json!({})).await;
    agent
        .serve("session/new", modes(json!([{"id": "auto"}])))
        .await;
    let prompted = agent.prompted(task).await;
    host.server.logs(&["WARN", "no mode that asks"]).await;
    agent.update(json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "rm x", "kind": "execute", "status": "completed"})).await;
    let warning = note(&host.complete(&mut agent, &prompted).await);
    assert!(
        warning.contains("without asking") && warning.contains("rm x"),
        "{warning}"
    );
}

#[tokio::test]
async fn an_error_that_the_agent_only_marks_fails_the_task() {
    let mut host = Host::start(&[]);
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    for (meta, state) in [
        (
            json!({"codex": {"threadStatus": {"type": "systemError"}}}),
            "FAILED",
        ),
        (json!({"error": {"message": "x"}}), "FAILED"),
        (
            json!({"codex": {"error": {"willRetry": true}}}),
            "COMPLETED",
        ),
    ] {
        let prompted = agent.prompted(host.submit("c", "more").await).await;
        agent
            .update(json!({"sessionUpdate": "session_info_update", "_meta": meta}))
            .await;
        agent.chunk("No credit").await;
        let task = host.end(&mut agent, &prompted, "end_turn", state).await;
        assert_eq!(
            note(&task).contains("No credit"),
            state == "FAILED",
            "{task}"
        );
    }
}

#[tokio::test]
async fn an_error_notice_fails_only_a_turn_that_has_nothing_else_to_show() {
    let mut host = Host::start(&["--approve", "allow"]);
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    let tool = |kind: &str, status: &str| json!({"sessionUpdate": "tool_call", "toolCallId": "t", "kind": kind, "status": status});
    let words = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Done."}});
    let notice = json!({"sessionUpdate": "notice", "severity": "error", "title": "A hook broke"});
    for (updates, why, state, tells_of_it) in [
        (
            [&tool("edit", "completed"), &notice],
            "end_turn",
            "COMPLETED",
            true,
        ),
        (
            [&notice, &tool("other", "completed")],
            "end_turn",
            "COMPLETED",
            true,
        ),
        ([&notice, &words], "end_turn", "COMPLETED", false),
        ([&notice, &notice], "refusal", "REJECTED", false),
        ([&notice, &words], "error", "FAILED", true),
        (
            [&tool("edit", "failed"), &notice],
            "end_turn",
            "FAILED",
            true,
        ),
    ] {
        let prompted = agent.prompted(host.submit("c", "more").await).await;
        for update in updates {
            agent.update(update.clone()).await;
        }
        let task = host.end(&mut agent, &prompted, why, state).await;
        assert_eq!(note(&task).contains("A hook broke"), tells_of_it, "{task}");
    }
}

#[tokio::test]
async fn log_lines_are_skipped_and_a_tool_call_divides_the_text() {
    let mut host = Host::start(&[]);
    let (mut agent, prompted) = host.begin("c").await;
    agent.chunk("Looking.").await;
    for line in [
        "debug: hello",
        "[]",
        r#"{"level":"info","id":7,"error":null}"#,
    ] {
        agent.write_line(line).await;
    }
    agent
        .update(json!({"sessionUpdate": "tool_call", "toolCallId": "t"}))
        .await;
    agent.chunk("Found").await;
    agent.chunk(" it.").await;
    let task = host.complete(&mut agent, &prompted).await;
    assert_eq!(text(artifact(&task, "output")), "Looking.\n\nFound it.");
    host.server.logs(&["debug: hello"]).await;
}

#[tokio::test]
async fn a_load_that_fails_for_now_keeps_the_session_and_a_late_replay_is_no_answer() {
    let mut host = Host::start(&["--worker-idle", "10ms"]);
    let (mut agent, prompted) = host.begin("c").await;
    host.complete(&mut agent, &prompted).await;
    all_gone(&agent.pids).await;

    let task = host.submit("c", "again").await;
    let mut agent = host.initialized(json!({"loadSession": true})).await;
    for _ in 0..2 {
        let load = agent.expect("session/load").await;
        agent.refuse(&load, -32603, "The database is locked").await;
    }
    assert_eq!(
        ending(&host.client.wait_for(&task, "FAILED").await),
        ("FAILED", "spawn")
    );

    let task = host.submit("c", "again").await;
    let mut agent = host.initialized(json!({"loadSession": true})).await;
    assert_eq!(
        agent.serve("session/load", json!({})).await["sessionId"],
        SESSION
    );
    agent.chunk("replayed").await;
    let prompted = agent.prompted(task).await;
    agent.chunk("new").await;
    assert_eq!(
        text(artifact(
            &host.complete(&mut agent, &prompted).await,
            "output"
        )),
        "new"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_next_task_tells_what_was_said_and_stopped_meanwhile() {
    let script = r#"
        answer() { read -r line && id=${line#*\"id\":} && echo "{\"id\":${id%%,*},\"result\":$1}"; }
        answer '{"protocolVersion":1}'; answer '{"sessionId":"s"}'
        read -r line; sleep 601 &
        until grep -q sleep /proc/$!/cmdline; do :; done
        echo '{"id":3,"result":{"stopReason":"end_turn"}}'
        echo '{"method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"text":"Built."}}}}'
        echo $! >job; cat >/dev/null"#;
    let server = Server::start(&[
        "--mode",
        "acp",
        "--worker-idle",
        "1s",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let request = || crate::support::fake_acp::say_in("c", "go");
    server.client().send(request()).await.unwrap();
    let job = eventually("the job is noted", async || {
        std::fs::read_to_string(server.path("job"))
            .ok()
            .filter(|pid| !pid.is_empty())
    })
    .await;
    all_gone(&job).await;
    let events = server
        .client()
        .stream("SendStreamingMessage", request())
        .await
        .unwrap()
        .rest()
        .await;
    let notes: String = events
        .iter()
        .map(|event| note(&event["statusUpdate"]))
        .collect();
    assert!(
        notes.contains("has said: Built.") && notes.contains("sleep 601"),
        "{notes}"
    );
}
