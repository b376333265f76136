//! Details of pipes, terminals and files stay between the server and its agent.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::common::*;
use crate::support::shell::*;
use base64::prelude::*;

fn parts<'a>(task: &'a Value, id: &str) -> &'a [Value] {
    artifact(task, id)["parts"].as_array().unwrap()
}

#[tokio::test]
async fn stdout_is_one_part_of_one_kind() {
    let shell = Shell::text(Launch::new(), &[]);
    let numbers: String = (1..=50_000).map(|n| format!("{n}\n")).collect();
    for (script, part) in [
        ("seq 1 50000", json!({"text": numbers})),
        (
            "printf lant; sleep 0.05; printf ern; sleep 0.05",
            json!({"text": "lantern"}),
        ),
        (r"printf '\033[1mx\r'", json!({"text": "\x1b[1mx\r"})),
        (
            r"printf GIF; sleep 0.05; printf '\377'; sleep 0.05; printf end; sleep 0.05",
            json!({"raw": BASE64_STANDARD.encode(b"GIF\xffend")}),
        ),
    ] {
        assert!(
            parts(&shell.run(script).await, "output") == [part],
            "{script}"
        );
    }
    let script = r"printf '\377'; sleep 0.05; printf words; sleep 0.05";
    for event in shell.stream(script).await.rest().await {
        let part = &event["artifactUpdate"]["artifact"]["parts"][0];
        assert!(part.get("text").is_none(), "{event}");
    }
}

#[tokio::test]
async fn final_newline_ends_the_last_line_once() {
    let script = r#"while read -r line; do echo "<$line>"; done"#;
    let server = Server::start(&["--final-newline", "--", "sh", "-c", script]);
    for (input, output) in [("a", "<a>\n"), ("a\nb\n", "<a>\n<b>\n"), ("", "")] {
        let task = server.client().run(input).await;
        assert_eq!(text(artifact(&task, "output")), output);
    }
}

#[tokio::test]
async fn stderr_is_clean_text_in_the_status_and_in_the_log() {
    let script = r"printf '10%%\r99%%\r\033[31mbad\033[0m input\a\r\n' >&2; exit 1";
    let options = ["--name", "painter", "--log-format", "json"];
    for shell in [
        Shell::text(Launch::new(), &options),
        Shell::jsonl(Launch::new(), &options),
        Shell::workers(&[&options[..], &["--workers", "1"]].concat()),
    ] {
        let task = shell.run(script).await;
        assert_eq!(note(&task), "The agent exited with code 1.\nbad input");
        let line = eventually("it is logged", async || {
            let log = shell.server.log();
            let mut lines = log.lines().flat_map(serde_json::from_str::<Value>);
            lines.find(|line| line["stderr"] == "bad input")
        })
        .await;
        assert_eq!([&line["agent"], &line["task"]], ["painter", id(&task)]);
    }
}

#[tokio::test]
async fn files_get_their_usual_media_types_and_extensions() {
    let shell = Shell::text(Launch::new(), &[]);
    let script = r#"
        ls "$A2A_INPUT_DIR"; cd "$A2A_OUTPUT_DIR"; printf '\211PNG' >a.png; printf 'PK\0' >a.docx
        echo '<p>' >a.html; echo %PDF >a.pdf; echo 'let a' >a.ts
        echo '{"order": 7340032118822150147}' >order.json; echo '{"order": 9007199254740991}' >small.json"#;
    let mut request = say("");
    request["message"]["parts"] = json!([
        {"raw": "AA==", "mediaType": "image/png"}, {"raw": "AA==", "mediaType": "image/jpeg"},
        {"raw": "AA==", "mediaType": "application/octet-stream"}, {"text": script},
    ]);
    let task = shell.client.send(request).await.unwrap();
    assert_eq!(
        text(artifact(&task, "output")),
        "part-0.png\npart-1.jpg\npart-2\n"
    );
    let word = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    for (name, kind, media_type) in [
        ("a.png", "raw", "image/png"),
        ("a.docx", "raw", word),
        ("a.html", "text", "text/html"),
        ("a.pdf", "raw", "application/pdf"),
        ("a.ts", "text", "text/plain"),
        ("order.json", "text", "application/json"),
        ("small.json", "data", "application/json"),
    ] {
        let part = &parts(&task, name)[0];
        assert!(
            part.get(kind).is_some() && part["mediaType"] == media_type,
            "{part}"
        );
    }
    assert!(text(artifact(&task, "order.json")).contains("7340032118822150147"));
}

#[tokio::test]
async fn a_large_file_streams_in_small_chunks_of_one_kind_and_is_one_part() {
    let shell = Shell::text(Launch::new(), &[]);
    let words = "€uro".repeat(750_000).into_bytes();
    for (content, kind) in [
        (words.clone(), "text"),
        ([words, vec![0xff]].concat(), "raw"),
    ] {
        let bytes = |part: &Value| match (kind, part[kind].as_str().expect(kind)) {
            ("raw", raw) => BASE64_STANDARD.decode(raw).unwrap(),
            (_, text) => text.into(),
        };
        fs::write(shell.server.path("big"), &content).unwrap();
        let events = shell
            .stream(r#"cp big "$A2A_OUTPUT_DIR""#)
            .await
            .rest()
            .await;
        let updates = Vec::from_iter(
            events
                .iter()
                .filter_map(|event| event.get("artifactUpdate")),
        );
        let chunks = Vec::from_iter(
            updates
                .iter()
                .map(|update| bytes(&update["artifact"]["parts"][0])),
        );
        assert!(
            chunks
                .iter()
                .all(|chunk| (1..100_000).contains(&chunk.len()))
        );
        assert!(chunks.concat() == content);
        let last = updates
            .iter()
            .position(|update| update["lastChunk"] == true);
        assert_eq!(last, Some(updates.len() - 1));

        let task = shell.client.get(id(&events[0]["task"])).await.unwrap();
        let [part] = parts(&task, "big") else {
            panic!("several parts")
        };
        assert!(bytes(part) == content && part["filename"] == "big");
    }
}

#[test]
fn check_names_what_is_wrong_with_a_script() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("agent");
    for (content, cause) in [
        ("#!/bin/sh\r\necho\r\n", "CRLF"),
        ("#!/bin/sh -e\r\n", "CRLF"),
        ("#!/usr/bin/env sh\r\n", "CRLF"),
        ("\u{feff}#!/bin/sh\n", "byte-order mark"),
        ("echo hi\n", "does not begin with a #! line"),
        (
            "#!/no/such/python\n",
            "\"/no/such/python\", which is missing",
        ),
        ("#!/usr/bin/env no-such-python\n", "not on the PATH"),
        #[cfg(target_os = "linux")]
        ("#!/usr/bin/env sh -e\n", "env -S sh -e"),
        ("#! /bin/sh -e \n", ""),
        ("#!/usr/bin/env -S A=b sh -e\n", ""),
        ("#!/usr/bin/env sh", ""),
    ] {
        fs::write(&script, content).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        let result = a2ad().args(["check", "--"]).arg(&script).output().unwrap();
        let errors = String::from_utf8(result.stderr).unwrap();
        assert_eq!(
            result.status.success(),
            cause.is_empty(),
            "{content:?}: {errors}"
        );
        assert!(errors.contains(cause), "{content:?}: {errors}");
    }
}

#[tokio::test]
async fn env_adds_up_over_the_file_and_the_flags_and_is_never_shown() {
    let file = r#"
        env = { A = "top", B = "top", C = "top" }
        [agents.one]
        command = ["sh", "-c", "echo \"$A|$B|$C|$D|$E|$A2AD_LOG_FORMAT\""]
        [agents.one.env]
        B = "hush, = é "
        C = "agent"
        D = 4"#;
    let launch = Launch::new()
        .file("a.toml", file)
        .env("A2AD_LOG_FORMAT", "text");
    let options = [
        "--config",
        "a.toml",
        "--env",
        "C=flag,C=x",
        "--env",
        "E=",
        "--env",
        "A2AD_LOG_FORMAT",
    ];
    let server = launch.start(&options);
    let task = server.client().run("go").await;
    assert_eq!(
        text(artifact(&task, "output")),
        "top|hush, = é |flag,C=x|4||text\n"
    );

    let check = |more: &[&str]| {
        let mut command = a2ad();
        let result = command
            .current_dir(server.path(""))
            .args(["check", "--full"])
            .args(options)
            .args(more)
            .output()
            .unwrap();
        String::from_utf8([result.stdout, result.stderr].concat()).unwrap()
    };
    assert!(check(&[]).contains("B=***") && !check(&[]).contains("hush"));
    let refusal = check(&["--env", "KEY = hush"]);
    assert!(refusal.contains("write KEY=VALUE") && !refusal.contains("hush"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn the_password_of_the_store_is_hidden_from_agents() {
    for (store, seen) in [(Store::Postgres, "\n"), (Store::Memory, "hush\n")] {
        let setup = Setup {
            binding: Binding::Grpc,
            store,
        };
        let shell = Shell::text(Launch::on(setup).env("PGPASSWORD", "hush"), &[]);
        assert_eq!(
            text(artifact(&shell.run("echo $PGPASSWORD").await, "output")),
            seen
        );
    }
}
