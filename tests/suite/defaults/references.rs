//! A `text` program reads the artifacts of the tasks that its message references.

use super::{caller, shared, stdout};
use crate::support::common::*;
use crate::support::shell::*;

fn referring(script: &str, tasks: &[&str]) -> Value {
    let mut request = say(script);
    request["message"]["referenceTaskIds"] = json!(tasks);
    request
}

#[tokio::test]
async fn a_follow_up_reads_what_a_canceled_task_left() {
    let shell = Shell::text(Launch::new(), &[]);
    let first = shell
        .submit(
            r#"cd "$A2A_OUTPUT_DIR"; mkdir sub; printf '{"b": 1.0}' >sub/a.json; printf '\377' >output
            cd - >/dev/null; echo draft; await never"#,
        )
        .await;
    shell.produced(&first, "output").await;
    assert_eq!(
        partial(&shell.client.cancel(&first).await.unwrap()).len(),
        3
    );

    let script = format!(
        r#"echo "$A2A_REFERENCE_DIR" >folder; cd "$A2A_REFERENCE_DIR"; ls; cd {first}
        cat output sub/a.json; od -An -to1 %2E%2Foutput | tr -d ' '"#
    );
    let unknown = uuid::Uuid::now_v7().to_string();
    let request = referring(&script, &[&first, &unknown, "../..", &first]);
    let task = shell.client.send(request).await.unwrap();
    assert_eq!(
        stdout(&task),
        format!("{first}\ndraft\n{{\"b\": 1.0}}377\n")
    );
    assert!(!std::path::Path::new(shell.read("folder").trim_end()).exists());

    let none = r#"[ -n "$A2A_REFERENCE_DIR" ] && [ ! -e "$A2A_REFERENCE_DIR" ] && echo none"#;
    assert_eq!(stdout(&shell.run(none).await), "none\n");
}

#[tokio::test]
async fn a_sandboxed_program_gets_only_its_own_callers_tasks() {
    let shell = Shell::text(shared(Launch::new()), &[]);
    let first = caller(&shell.server, "ann").run("echo hers").await;
    let script = r#"find "$A2A_REFERENCE_DIR" -type f -exec cat {} + && echo end"#;
    for (name, seen) in [("ann", "hers\nend\n"), ("bob", "end\n")] {
        let client = caller(&shell.server, name);
        let task = client.send(referring(script, &[id(&first)])).await.unwrap();
        assert_eq!(stdout(&task), seen);
    }
}

#[tokio::test]
async fn references_that_are_too_large_together_cost_the_oldest_and_not_the_task() {
    let shell = Shell::text(Launch::new(), &["--max-task-bytes", "64KiB"]);
    let old = shell.run("yes | head -n 20000").await;
    let new = shell.run("yes | head -n 20000").await;
    let request = referring(r#"ls "$A2A_REFERENCE_DIR""#, &[id(&old), id(&new)]);
    let task = shell.client.send(request).await.unwrap();
    assert_eq!(
        (state(&task), stdout(&task).trim_end()),
        ("COMPLETED", id(&new))
    );
    assert!(note(&task).contains("only the newest"), "{task}");
}

/// The agent's mode changes at a reload, so that its earlier artifacts can have any id and any parts.
#[tokio::test]
async fn no_id_leaves_the_folder_or_takes_the_place_of_another() {
    let long = "n".repeat(256);
    let cut = "n".repeat(240);
    let files = [
        ("../../up", json!({"text": "1"}), "%2E.%2F..%2Fup", "1"),
        ("/etc/x", json!({"text": "2"}), "%2Fetc%2Fx", "2"),
        ("..", json!({"text": "3"}), "%2E..1", "3"),
        ("%2E.", json!({"text": "4"}), "%2E.", "4"),
        ("a", json!({"data": {"n": 5}}), "a", "{\"n\":5}\n"),
        (
            "a/b",
            json!({"url": "https://a.test/6"}),
            "a%2Fb",
            "https://a.test/6\n",
        ),
        ("c/d", json!({"raw": "Nw=="}), "c/d", "7"),
        ("c", json!({"text": "8"}), "c.1", "8"),
        ("-rf", json!({"text": "9"}), "%2Drf", "9"),
        ("nul\0\n", json!({"text": "10"}), "nul%00%0A", "10"),
        (&long, json!({"text": "11"}), &cut, "11"),
    ];
    let lines = files.iter().map(|(id, part, ..)| {
        format!(
            "{}\n",
            json!({"type": "artifact", "id": id, "parts": [part]})
        )
    });
    let config = |mode, command| format!("[agents.one]\nmode = '{mode}'\ncommand = {command}");
    let server = Launch::new()
        .file("lines", lines.collect::<String>())
        .file("a2ad.toml", config("jsonl", "['cat', 'lines']"))
        .start(&["--config", "a2ad.toml"]);
    let first = server.client().run("go").await;
    assert_eq!(artifact_ids(&first).len(), files.len(), "{first}");

    std::fs::write(server.path("a2ad.toml"), config("text", "['sh']")).unwrap();
    server.signal(rustix::process::Signal::HUP);
    let request = || {
        referring(
            r#"cp -R "$A2A_REFERENCE_DIR" copy && find copy -type f | wc -l"#,
            &[id(&first)],
        )
    };
    let count = eventually("the agent is in text mode", async || {
        let task = server.client().send(request()).await.unwrap();
        stdout(&task).trim().parse::<usize>().ok()
    });
    assert_eq!(count.await, files.len());
    for (id_given, _, path, content) in files {
        let path = server.path("copy").join(id(&first)).join(path);
        assert_eq!(std::fs::read_to_string(path).expect(id_given), content);
    }
}
