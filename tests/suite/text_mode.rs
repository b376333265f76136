//! `text` mode: what a command is given, and what comes of its output.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::common::*;
use crate::support::shell::*;
use base64::prelude::*;

fn with_parts(parts: Value) -> Value {
    let mut request = say("");
    request["message"]["parts"] = parts;
    request
}

fn output(task: &Value) -> String {
    text(artifact(task, "output"))
}

fn bytes(artifact: &Value) -> Vec<u8> {
    let of_part = |part: &Value| match part["raw"].as_str() {
        Some(raw) => BASE64_STANDARD.decode(raw).unwrap(),
        None => part["text"].as_str().unwrap().into(),
    };
    artifact["parts"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(of_part)
        .collect()
}

#[tokio::test]
async fn parts_go_to_stdin_and_arguments_meet_no_shell() {
    let server = Server::start(&[
        "--",
        "sh",
        "-c",
        r#"printf '%s|' "$@"; cat"#,
        "-",
        "a b",
        "$HOME",
        "*",
    ]);
    let parts = json!([
        {"text": "one\r\n"}, {"raw": "AAE="}, {"data": {"n": [3, 0.5, null]}}, {"url": "file:///no/such"}, {"text": "é"},
    ]);
    let task = server.client().send(with_parts(parts)).await.unwrap();
    assert_eq!(
        output(&task),
        "a b|$HOME|*|one\r\n\n{\"n\":[3,0.5,null]}\nfile:///no/such\né\n"
    );
}

#[tokio::test]
async fn raw_parts_become_files_that_stay_in_the_input_folder() {
    let shell = Shell::text(Launch::new(), &[]);
    let (absolute, long) = (
        shell.server.path("absolute"),
        format!("{}.txt", "n".repeat(300)),
    );
    let names = [
        ("../escaped", "escaped"),
        ("3-same", "3-same"),
        ("same", "same"),
        ("same", "14-same"),
        (absolute.to_str().unwrap(), "absolute"),
        (r"..\..\windows.txt", "windows.txt"),
        ("..", "part-6"),
        ("", "part-7"),
        ("-rf\0\n", "_-rf__"),
        (&long, &long[104..]),
    ];
    let file = |(given, saved)| json!({"filename": given, "raw": BASE64_STANDARD.encode(saved)});
    let script = json!({"text": r#"cp "$A2A_INPUT_DIR"/* "$A2A_OUTPUT_DIR""#});
    let task = shell
        .client
        .send(with_parts(
            names.map(file).into_iter().chain([script]).collect(),
        ))
        .await
        .unwrap();
    assert_eq!(artifact_ids(&task).len(), names.len(), "{task}");
    for (_, saved) in names {
        assert_eq!(text(artifact(&task, saved)), saved);
    }
    assert!(!absolute.exists() && !shell.server.path("escaped").exists());
}

#[tokio::test]
async fn stdout_streams_at_once_and_a_split_character_stays_whole() {
    let shell = Shell::text(Launch::new(), &[]);
    let mut events = shell
        .stream(r"printf 'no newline \342\202'; await go; printf '\254\r\n'")
        .await;
    assert_eq!(
        [state(&events.next().await), state(&events.next().await)],
        ["SUBMITTED", "WORKING"]
    );
    assert_eq!(
        events.next().await["artifactUpdate"]["artifact"]["parts"],
        json!([{"text": "no newline "}])
    );
    shell.release("go");
    let second = events.next().await["artifactUpdate"].take();
    assert_eq!(
        (&second["artifact"]["parts"], &second["append"]),
        (&json!([{"text": "€\r\n"}]), &json!(true))
    );
    assert_eq!(state(events.rest().await.last().unwrap()), "COMPLETED");
}

#[tokio::test]
async fn output_ends_with_a_last_chunk_only_if_the_process_ended_by_itself() {
    let shell = Shell::text(Launch::new(), &[]);
    for (script, is_finished) in [
        ("echo a", true),
        ("echo a; exec >&-; sleep 0.05; exit 3", true),
        ("echo a; kill -9 $$", false),
    ] {
        let events = shell.stream(script).await.rest().await;
        let updates: Vec<_> = events
            .iter()
            .filter_map(|event| event.get("artifactUpdate"))
            .collect();
        assert_eq!(
            updates
                .iter()
                .map(|update| text(&update["artifact"]))
                .collect::<String>(),
            "a\n"
        );
        let last_chunk = updates
            .iter()
            .position(|update| update["lastChunk"] == true);
        assert_eq!(
            last_chunk,
            is_finished.then_some(updates.len() - 1),
            "{script}"
        );
    }
}

#[tokio::test]
async fn stdout_arrives_byte_for_byte() {
    let shell = Shell::text(Launch::new(), &[]);
    let mut rng = fastrand::Rng::with_seed(1);
    for content in [
        format!("{}\n", "x".repeat(100_000)).into_bytes(),
        "€😀\0\r\n".repeat(100_000).into_bytes(),
        b"caf\xe9 au lait".to_vec(),
        b"cut short \xe2\x82".to_vec(),
        (0..1 << 20).map(|_| rng.u8(..)).collect(),
    ] {
        fs::write(shell.server.path("content"), &content).unwrap();
        let task = shell.run("cat content").await;
        assert!(
            bytes(artifact(&task, "output")) == content,
            "{} bytes were changed",
            content.len()
        );
        assert_eq!(
            output(&task).len() == content.len(),
            str::from_utf8(&content).is_ok(),
            "text is for UTF-8"
        );
    }
}

#[tokio::test]
async fn output_files_become_artifacts_by_their_kind() {
    let shell = Shell::text(Launch::new(), &[]);
    let script = r#"
        echo stdout; here=$PWD; cd "$A2A_OUTPUT_DIR"; mkdir sub
        echo '{"n": 1}' >a.json; printf '{oops' >broken.json; printf '\377\000' >c.bin; : >empty
        printf file >output; printf deep >sub/d.txt
        ln -s "$here/agent.sh" link; ln -s "$here" folder-link; mkfifo fifo"#;
    let task = shell.run(script).await;
    let files = [
        ("a.json", "data", json!({"n": 1})),
        ("broken.json", "text", json!("{oops")),
        ("c.bin", "raw", json!("/wA=")),
        ("empty", "text", json!("")),
        ("./output", "text", json!("file")),
        ("sub/d.txt", "text", json!("deep")),
    ];
    assert_eq!((state(&task), &*output(&task)), ("COMPLETED", "stdout\n"));
    assert_eq!(
        artifact_ids(&task)[1..],
        files.each_ref().map(|(id, ..)| *id)
    );
    for (id, kind, content) in files {
        let file = artifact(&task, id);
        assert_eq!(
            (&file["name"], &file["parts"][0][kind]),
            (&json!(id.trim_start_matches("./")), &content)
        );
    }
}

#[tokio::test]
async fn the_exit_decides_the_state_and_output_is_kept_on_every_ending() {
    let shell = Shell::text(Launch::new(), &["--ok-exit", "0,3"]);
    for (script, expected, words) in [
        ("echo noise >&2", ("COMPLETED", ""), ""),
        ("exit 3", ("COMPLETED", ""), "The agent exited with code 3."),
        (
            "echo not on Fridays >&2; exit 77",
            ("REJECTED", ""),
            "not on Fridays\nThe agent exited with code 77.",
        ),
        (
            "exit 77",
            ("REJECTED", ""),
            "The agent declined the task.\nThe agent exited with code 77.",
        ),
        (
            "echo oops >&2; exit 1",
            ("FAILED", "exit"),
            "The agent exited with code 1.\noops",
        ),
        (
            "echo oops >&2; kill -9 $$",
            ("FAILED", "crash"),
            "The agent was killed by signal 9.\noops",
        ),
    ] {
        let task = shell
            .run(&format!(
                r#"echo log; echo x >"$A2A_OUTPUT_DIR/file"; {script}"#
            ))
            .await;
        assert_eq!(
            (ending(&task), &*note(&task)),
            (expected, words),
            "{script}"
        );
        assert_eq!(artifact_ids(&task), ["output", "file"], "{script}");
        assert_eq!(
            partial(&task).len(),
            if expected.1 == "crash" { 2 } else { 0 },
            "{script}"
        );
    }
    let tail = note(
        &shell
            .run("yes early | head -n 100000 >&2; echo the cause >&2; exit 1")
            .await,
    );
    assert!(
        tail.ends_with("early\nthe cause") && tail.len() < 5000,
        "{tail}"
    );
}

#[tokio::test]
async fn folders_are_private_and_removed() {
    let shell = Shell::text(Launch::new(), &[]);
    let script = r#"
        for folder in "$A2A_INPUT_DIR" "$A2A_OUTPUT_DIR"; do
            mkdir "$folder/sub"; : >"$folder/sub/file"; chmod 500 "$folder/sub"
        done
        printf '%s\n' "$A2A_INPUT_DIR" "$A2A_OUTPUT_DIR"; await go"#;
    let ids = [shell.submit(script).await, shell.submit(script).await];
    let mut folders = std::collections::BTreeSet::new();
    for id in &ids {
        let both = async || {
            Some(shell.produced(id, "output").await).filter(|text| text.lines().count() == 2)
        };
        folders.extend(
            eventually("both are named", both)
                .await
                .lines()
                .map(str::to_owned),
        );
    }
    let modes: Vec<_> = folders
        .iter()
        .map(|one| fs::metadata(one).unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o700; 4]);
    shell.client.cancel(&ids[0]).await.unwrap();
    shell.release("go");
    shell.client.wait_for(&ids[1], "COMPLETED").await;
    assert!(folders.iter().all(|folder| !fs::exists(folder).unwrap()));

    assert_eq!(
        state(
            &shell
                .run(r#"rmdir "$A2A_INPUT_DIR" "$A2A_OUTPUT_DIR""#)
                .await
        ),
        "COMPLETED"
    );
}

#[tokio::test]
async fn the_environment_names_the_task_and_hides_the_servers_settings() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let launch = Launch::new()
        .file("tokens", "ann:secret")
        .env("A2AD_TOKENS", "tokens")
        .env("KEPT", "yes");
    let shell = Shell::text(launch, &[]);
    let client = shell
        .server
        .client()
        .with_token("secret")
        .with_header("traceparent", TRACE);
    let task = client
        .run("echo $A2A_TASK_ID $A2A_CONTEXT_ID $A2A_CALLER $TRACEPARENT $KEPT; env | grep ^A2AD_")
        .await;
    let context = task["contextId"].as_str().unwrap();
    assert_eq!(
        output(&task),
        format!("{} {context} ann {TRACE} yes\n", id(&task))
    );
}

#[tokio::test]
async fn a_large_stdin_blocks_nothing_whether_it_is_read_or_not() {
    let input = "x".repeat(2 << 20) + "\n";
    for (command, expected) in [
        ("cat", &*input),
        ("printf hi", "hi"),
        ("exec 3<&0; sleep 600 & printf hi", "hi"),
    ] {
        let task = Server::start(&["--", "sh", "-c", command])
            .client()
            .run(&input)
            .await;
        assert!(
            state(&task) == "COMPLETED" && output(&task) == expected,
            "{command}"
        );
    }
}

#[tokio::test]
async fn an_agent_that_exits_at_once_or_cannot_start_still_gives_a_task() {
    for options in [
        &[][..],
        &["--mode", "jsonl"],
        &["--mode", "jsonl", "--workers", "1"],
    ] {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("sh");
        symlink("/bin/sh", &program).unwrap();
        let server =
            Server::start(&[options, &["--", program.to_str().unwrap(), "-c", "exit 1"]].concat());
        let client = server.client();
        for why in ["exit", "spawn"] {
            let events = client
                .stream("SendStreamingMessage", say("go"))
                .await
                .unwrap()
                .rest()
                .await;
            assert_eq!(state(events.last().unwrap()), "FAILED");
            assert_eq!(
                ending(&client.get(id(&events[0]["task"])).await.unwrap()),
                ("FAILED", why),
                "{options:?}"
            );
            let _ = fs::remove_file(&program);
        }
    }
}
