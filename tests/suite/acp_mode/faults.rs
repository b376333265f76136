//! Agents that fail, die or break the protocol, and options that do not fit.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::common::*;
use crate::support::fake_acp::Host;
use crate::support::shell::{any_alive, ending, note, partial};

#[track_caller]
fn assert_failed(task: &Value, reason: &str, words: &str) {
    assert_eq!(ending(task), ("FAILED", reason), "{task}");
    assert!(note(task).contains(words), "{task}");
}

#[tokio::test]
async fn a_prompt_that_ends_badly_leaves_its_session_usable() {
    let mut host = Host::start(&[]);
    let (mut agent, prompted) = host.begin("c").await;
    host.end(&mut agent, &prompted, "refusal", "REJECTED").await;
    for limit in ["max_tokens", "max_turn_requests"] {
        let prompted = agent.prompted(host.submit("c", "more").await).await;
        agent.chunk("half").await;
        let task = host.end(&mut agent, &prompted, limit, "FAILED").await;
        assert_failed(&task, "limit", limit);
        assert_eq!(partial(&task), ["output"]);
    }
    for (code, reason, words) in [
        (-32603, "", "No credit (error -32603)"),
        (-32000, "spawn", "not logged in"),
    ] {
        let prompted = agent.prompted(host.submit("c", "more").await).await;
        agent.refuse(&prompted.request, code, "No credit").await;
        assert_failed(
            &host.client.wait_for(&prompted.task, "FAILED").await,
            reason,
            words,
        );
    }
}

#[tokio::test]
async fn a_broken_line_fails_the_task_and_ends_the_process() {
    let mut host = Host::start(&["--max-task-bytes", "20000"]);
    let chunk = r#"{"sessionUpdate":"agent_message_chunk","content":{"type":"image","data":"!"}}"#;
    let bad_chunk = format!(
        r#"{{"method":"session/update","params":{{"sessionId":"session-1","update":{chunk}}}}}"#
    );
    let long_id = json!({"id": "x".repeat(300), "method": "x"}).to_string();
    for (line, reason, words) in [
        (r#"{"id":99,"result":{}}"#, "protocol", "answers no request"),
        (
            r#"{"id":PROMPT,"result":7}"#,
            "protocol",
            "no known `stopReason`",
        ),
        (
            r#"{"id":PROMPT,"result":{"stopReason":"cancelled"}}"#,
            "protocol",
            "no one had canceled",
        ),
        (
            r#"{"id":PROMPT,"error":"no"}"#,
            "protocol",
            "an error is malformed",
        ),
        (
            r#"{"method":"session/update","params":3}"#,
            "protocol",
            "has no `update`",
        ),
        (
            r#"{"id":1,"method":"session/request_permission","params":[]}"#,
            "protocol",
            "bad `options`",
        ),
        (&bad_chunk, "protocol", "cannot be read"),
        (&long_id, "protocol", "too long"),
        (&"x".repeat(20_001), "limit", "--max-task-bytes"),
    ] {
        let (mut agent, prompted) = host.begin("c").await;
        agent.chunk("kept").await;
        agent
            .write_line(&line.replace("PROMPT", &prompted.request["id"].to_string()))
            .await;
        let task = host.client.wait_for(&prompted.task, "FAILED").await;
        assert_failed(&task, reason, words);
        assert_eq!(text(artifact(&task, "output")), "kept");
        assert!(!any_alive(&agent.pids));
    }
}

#[tokio::test]
async fn an_agent_that_dies_or_hangs_up_fails_its_task() {
    let mut host = Host::start(&[]);
    let (mut agent, prompted) = host.begin("c").await;
    agent.ask(&json!(1), json!({}), &["allow_once"]).await;
    host.client.wait_for(&prompted.task, "INPUT_REQUIRED").await;
    // Its child still holds stdout.
    let pid = agent.pids.split(' ').next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    assert_failed(
        &host.client.wait_for(&prompted.task, "FAILED").await,
        "crash",
        "signal 9",
    );
    assert!(!any_alive(&agent.pids));

    let (agent, prompted) = host.begin("c").await;
    drop(agent);
    assert_failed(
        &host.client.wait_for(&prompted.task, "FAILED").await,
        "protocol",
        "closed its stdin or stdout",
    );
}

#[tokio::test]
async fn a_command_that_is_no_acp_agent_fails_each_task_with_the_cause() {
    for (script, timeout, reason, words) in [
        (
            "echo usage; echo 'no such flag' >&2; exit 2",
            "10m",
            "exit",
            "code 2.\nno such flag",
        ),
        ("exit 0", "10m", "exit", "code 0"),
        (
            "sleep 600",
            "100ms",
            "protocol",
            "did not answer `initialize` within 100ms",
        ),
        ("cat", "10m", "spawn", "refused `initialize`"),
    ] {
        let server = Server::start(&[
            "--mode",
            "acp",
            "--workers",
            "1",
            "--start-timeout",
            timeout,
            "--",
            "sh",
            "-c",
            script,
        ]);
        for _ in 0..2 {
            assert_failed(&server.client().run("hello").await, reason, words);
        }
    }
}

#[tokio::test]
async fn a_failed_handshake_names_its_cause() {
    let mut host = Host::start(&[]);
    let task = host.submit("c", "hello").await;
    let mut agent = host.accept().await;
    agent.write_line("A banner does no harm").await;
    agent
        .serve("initialize", json!({"protocolVersion": 2}))
        .await;
    assert_failed(
        &host.client.wait_for(&task, "FAILED").await,
        "protocol",
        "`protocolVersion` is 2",
    );

    let task = host.submit("c", "hello").await;
    let mut agent = host.initialized(json!(null)).await;
    agent.serve("session/new", json!({})).await;
    assert_failed(
        &host.client.wait_for(&task, "FAILED").await,
        "protocol",
        "no `sessionId`",
    );

    let task = host.submit("c", "hello").await;
    let mut agent = host.initialized(json!({})).await;
    let request = agent.expect("session/new").await;
    agent
        .refuse(&request, -32000, "Authentication required")
        .await;
    assert_failed(
        &host.client.wait_for(&task, "FAILED").await,
        "spawn",
        "not logged in",
    );

    let task = host.submit("c", "hello").await;
    let agent = host.accept().await;
    assert_eq!(
        ending(&host.client.cancel(&task).await.unwrap()),
        ("CANCELED", "client")
    );
    assert!(!any_alive(&agent.pids));
}

#[test]
fn options_that_do_not_fit_the_mode_are_refused() {
    for (options, words) in [
        ("--approve allow", "needs --mode acp"),
        ("--mode acp --approve yes", "ask"),
        ("--mode acp --workers 0", "from 1"),
        ("--mode acp --allow-anonymous", "add --context-dir"),
        ("--mode acp --home .", "do not get a HOME of their own"),
        ("--acp-mode ask", "needs --mode acp"),
        ("--mode acp --worker-concurrency 2", "raise --workers"),
        ("--mode acp --may-reply", "needs --mode jsonl"),
    ] {
        let output = a2ad()
            .arg("check")
            .args(options.split(' '))
            .args(["--", "cat"])
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && complaint.contains(words),
            "{options}: {complaint}"
        );
    }
}
