//! A caller learns the code that a program exited with, and what it wrote to stderr.

use super::{caller, send_in_0_3, shared};
use crate::support::common::*;
use crate::support::probes::fetch;
use crate::support::shell::*;

const OK_EXIT: [&str; 2] = ["--ok-exit", "0,1"];
const GAP: &str = "[a2ad: the middle of stderr is left out here]";

fn exit_code(task: &Value) -> Option<i64> {
    task["status"]["message"]["metadata"]["a2ad.exitCode"].as_i64()
}

fn stderr(task: &Value) -> String {
    text(artifact(task, "stderr"))
}

#[tokio::test]
async fn every_code_but_0_is_told_once_in_words_and_as_a_number() {
    let text = Shell::text(Launch::new(), &OK_EXIT);
    let jsonl = Shell::jsonl(Launch::new(), &OK_EXIT);
    for shell in [&text, &jsonl] {
        for (code, ends) in [(1, "COMPLETED"), (2, "FAILED"), (77, "REJECTED")] {
            let task = shell.run(&format!("echo why >&2; exit {code}")).await;
            assert_eq!((state(&task), exit_code(&task)), (ends, Some(code)));
            let words = format!("exited with code {code}.");
            assert_eq!(note(&task).matches(&words).count(), 1, "{task}");
        }
        assert!(shell.run("exit 0").await["status"]["message"].is_null());
        assert_eq!(exit_code(&shell.run("kill -9 $$").await), None);
    }
    let torn = jsonl.run(r#"printf '{"type":'; exit 1"#).await;
    assert_eq!((state(&torn), exit_code(&torn)), ("FAILED", Some(1)));
    assert_eq!(
        exit_code(&Shell::workers(&["--workers", "1"]).run("exit 4").await),
        Some(4)
    );

    let warned = text.run("mkfifo $A2A_OUTPUT_DIR/pipe; exit 1").await;
    assert_eq!(
        warned["status"]["message"]["metadata"]["a2ad.warning"],
        true
    );
    assert_eq!(exit_code(&warned), Some(1));

    let id = text
        .submit("trap 'exit 9' TERM; echo >ready; await never")
        .await;
    text.written("ready").await;
    let canceled = text.client.cancel(&id).await.unwrap();
    assert_eq!(
        (state(&canceled), exit_code(&canceled)),
        ("CANCELED", Some(9))
    );
}

#[tokio::test]
async fn stderr_is_an_artifact_where_it_may_be_the_answer() {
    let shell = Shell::text(Launch::new(), &OK_EXIT);
    for (script, ids) in [
        ("exit 0", &["stderr"][..]),
        ("exit 1", &["stderr"]),
        ("echo out; exit 1", &["output", "stderr"]),
        ("echo out", &["output"]),
        (": >$A2A_OUTPUT_DIR/file", &["file"]),
        (": >$A2A_OUTPUT_DIR/stderr; exit 1", &["./stderr", "stderr"]),
        ("exit 2", &[]),
    ] {
        let task = shell
            .run(&format!(r"printf ' \033[31mno\033[0m é\n' >&2; {script}"))
            .await;
        assert_eq!(artifact_ids(&task), ids, "{script}");
        if ids.contains(&"stderr") {
            assert_eq!(stderr(&task), " no é\n", "{script}");
            assert_eq!(artifact(&task, "stderr")["name"], "stderr");
        }
    }
    assert!(artifact_ids(&shell.run("exit 1").await).is_empty());
    let file = shell.run("echo mine >$A2A_OUTPUT_DIR/stderr").await;
    assert_eq!(stderr(&file), "mine\n");

    let part = json!({"kind": "text", "text": "echo why >&2; exit 1"});
    let task = send_in_0_3(&shell.server, &part).await;
    assert_eq!(task["status"]["state"], "completed");
    assert_eq!((exit_code(&task), &*stderr(&task)), (Some(1), "why\n"));
}

#[tokio::test]
async fn a_long_stderr_is_whole_or_says_where_it_is_cut() {
    let lines = |count| {
        format!(r#"awk 'BEGIN {{ for (n = 1; n <= {count}; n++) printf "%0999d\n", n }}' >&2"#)
    };
    let line = |number: usize| format!("{number:0999}\n");
    let shell = Shell::text(Launch::new(), &[]);
    let whole = shell.run(&lines(1048)).await;
    assert!(stderr(&whole) == (1..=1048).map(line).collect::<String>());
    assert_eq!(note(&whole), "");

    // Stderr gives way to the task's limit, and does not fail the task.
    let small = Shell::text(Launch::new(), &["--max-task-bytes", "64KiB"]);
    for (shell, count, bound) in [(&shell, 3000, 1 << 20), (&small, 100, 64 << 10)] {
        let task = shell.run(&lines(count)).await;
        assert_eq!(state(&task), "COMPLETED");
        assert!(note(&task).contains("left out"), "{}", note(&task));
        let kept = stderr(&task);
        assert!(
            (bound - 5000..=bound).contains(&kept.len()),
            "{}",
            kept.len()
        );
        assert!(kept.starts_with(&line(1)) && kept.ends_with(&line(count)));
        let cut: Vec<_> = kept.lines().filter(|one| one.len() != 999).collect();
        assert_eq!(cut, [GAP]);
    }
}

#[tokio::test]
async fn on_a_shared_server_only_operators_get_stderr() {
    let stores = ["memory", "sqlite:tasks.db"];
    for store in &stores[..if cfg!(feature = "sqlite") { 2 } else { 1 }] {
        let options = [&OK_EXIT[..], &["--store", store]].concat();
        let shell = Shell::text(shared(Launch::new()), &options);
        for code in [0, 1] {
            let script = format!("echo key-$((6 * 7)) >&2; exit {code}");
            let task = caller(&shell.server, "ann").run(&script).await;
            assert_eq!(state(&task), "COMPLETED");
            assert_eq!(exit_code(&task).unwrap_or(0), code);
            assert!(!task.to_string().contains("key-42"), "{task}");
            let outline = async |headers: &[(&str, &str)]| {
                let request = format!("GET /@a2ad/tasks/{}", id(&task));
                let page = fetch(&shell.server, &request, headers, "").await;
                assert_eq!(page.status, 200, "{}", page.text);
                page.json()["stderr"].take()
            };
            let operator = [
                ("authorization", "Bearer olga-secret"),
                ("a2ad-all", "true"),
            ];
            assert_eq!(outline(&operator).await, "key-42");
            assert!(
                outline(&[("authorization", "Bearer ann-secret")])
                    .await
                    .is_null()
            );
        }
    }
}
