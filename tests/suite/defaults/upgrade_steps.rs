//! Each step in CHANGELOG.md brings back what version 0.1 gave.

use super::{caller, shared, stdout, with_parts};
use crate::support::common::*;
use crate::support::probes::{JSON, fetch};
use crate::support::shell::{Shell, note};

#[tokio::test]
async fn final_newline_off_leaves_typed_text_as_it_is() {
    let server = Server::start(&["--final-newline=off", "--", "cat"]);
    assert_eq!(stdout(&server.client().run("one").await), "one");
}

#[tokio::test]
async fn a_script_can_ignore_the_copy_of_a_lone_file_on_stdin() {
    let script =
        r#"[ -z "$(ls -A "$A2A_INPUT_DIR")" ] || exec </dev/null; cat - "$A2A_INPUT_DIR"/*"#;
    let server = Server::start(&["--", "sh", "-c", script]);
    let task = server
        .client()
        .send(with_parts(json!([{"raw": "b25jZQ=="}])))
        .await;
    assert_eq!(stdout(&task.unwrap()), "once");
}

#[tokio::test]
async fn a_plain_text_part_and_a_float_arrive_as_before() {
    let server = Server::start(&["--final-newline=off", "--", "cat"]);
    let body = r#"{"message": {"messageId": "1", "role": "ROLE_USER",
        "parts": [{"text": "data:,x"}, {"data": 7.34003211882215e18}]}}"#;
    let task = fetch(&server, "POST /message:send", &[JSON], body)
        .await
        .json();
    assert_eq!(stdout(&task["task"]), "data:,x\n7340032118822150000");
}

#[tokio::test]
async fn sandbox_off_show_stderr_and_env_give_an_agent_what_it_had() {
    let launch = shared(Launch::new()).env("CI_TOKEN", "bob-secret");
    let shell = Shell::text(
        launch,
        &["--sandbox=off", "--show-stderr", "--env", "CI_TOKEN"],
    );
    let script = "echo $CI_TOKEN >scratch; cat scratch >&2; exit 1";
    let task = caller(&shell.server, "ann").run(script).await;
    assert_eq!(note(&task), "The agent exited with code 1.\nbob-secret");
}

#[tokio::test]
async fn share_tasks_lists_everything() {
    let server = Server::start(&["--allow-anonymous", "--share-tasks"]);
    server.client().run("one").await;
    let page = server.client().call("ListTasks", json!({})).await;
    assert_eq!(page.unwrap()["totalSize"], 1);
}

#[tokio::test]
async fn a_name_keeps_the_interpreter_as_the_tenant() {
    let shell = Shell::text(Launch::new(), &["--name", "sh"]);
    let mut request = say("true");
    request["tenant"] = "sh".into();
    assert_eq!(
        state(&shell.client.send(request).await.unwrap()),
        "COMPLETED"
    );
}

#[tokio::test]
async fn serial_contexts_let_every_turn_that_writes_the_memo_complete() {
    let shell = Shell::jsonl(Launch::new(), &["--serial-contexts"]);
    let send = async |memo: u8| {
        let script = format!(r#"say '"type":"status","state":"completed","contextMemo":{memo}'"#);
        shell
            .client
            .send(super::in_context(shell.request(&script), "list"))
            .await
            .unwrap()
    };
    for task in futures_util::future::join_all([1, 2, 3].map(send)).await {
        assert_eq!(state(&task), "COMPLETED");
    }
}
