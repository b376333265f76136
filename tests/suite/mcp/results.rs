//! What a call gives the model.

use super::*;

fn shell(options: &[&str]) -> Server {
    Server::start(
        &[
            options,
            &["--name", "sh", "--", "sh", "-c", r#"eval "$(cat)""#],
        ]
        .concat(),
    )
}

async fn run(server: &Server, script: &str) -> Value {
    let session = Session::open(server, json!({})).await;
    session.call("sh", json!({"message": script})).await
}

/// Fetches the first link in `words`.
async fn follow_link(server: &Server, words: &str) -> String {
    let link = words.split_once(&server.address).expect(words).1;
    probes::get(server, link.split_whitespace().next().unwrap(), &[])
        .await
        .text
}

#[tokio::test]
async fn a_result_has_the_answer_then_the_files_then_what_went_wrong() {
    let server = Server::start(&["--name", "sh", "--", "sh", "-c", r#"eval "$(cat)""#]);
    let session = Session::open(&server, json!({})).await;
    let run = async |script: &str| {
        session
            .call(
                "sh",
                json!({"message": script, "taskId": "", "contextId": null}),
            )
            .await
    };
    let plain = run("printf 'a\n b'").await;
    assert_eq!(plain["content"], json!([{"type": "text", "text": "a\n b"}]));
    assert_eq!(
        state(
            &server
                .client()
                .get(plain["_meta"]["a2ad/taskId"].as_str().unwrap())
                .await
                .unwrap()
        ),
        "COMPLETED"
    );

    let failed = run(r"printf half; printf '\377' >$A2A_OUTPUT_DIR/a.png; exit 3").await;
    assert_eq!(
        (&failed["isError"], &failed["content"][0]["text"]),
        (&json!(true), &json!("half"))
    );
    assert_eq!(
        failed["content"][1],
        json!({"type": "image", "mimeType": "image/png", "data": "/w=="})
    );
    assert!(
        last_words(&failed).starts_with("The task failed: The agent exited with code 3."),
        "{failed}"
    );

    for (script, bytes) in [
        ("yes é | tr -d '\n' | head -c 90000", 90_000),
        ("yes | head -n 3000", 6000),
    ] {
        let cut = run(script).await;
        let start = cut["content"][0]["text"].as_str().unwrap();
        let (words, url) = last_words(&cut).rsplit_once(' ').unwrap();
        let whole = probes::get(&server, url.split_once(&server.address).unwrap().1, &[])
            .await
            .text;
        assert!(
            words.contains("cut")
                && whole.len() == bytes
                && whole.starts_with(start)
                && start.len() < bytes
        );
    }
}

#[tokio::test]
async fn progress_repeats_the_agents_latest_note() {
    let script =
        r#"echo '{"type":"status","state":"working","text":"Mixing"}'; read -r a; read -r b"#;
    let server = Server::start(&["--name", "a", "--mode", "jsonl", "--", "sh", "-c", script]);
    let mut call = Session::open(&server, json!({}))
        .await
        .start(1, "a", json!({"message": "go"}))
        .await;
    for count in [1, 2] {
        assert_eq!(
            call.next().await.unwrap()["params"],
            json!({"progressToken": "p", "progress": count, "message": "Mixing"})
        );
    }
}

#[tokio::test]
async fn an_allowed_exit_code_is_never_an_empty_success() {
    let server = shell(&["--ok-exit", "0,1"]);
    let tests = run(&server, "echo 'FAILED (failures=1)' >&2; exit 1").await;
    let words = tests["content"][0]["text"].as_str().unwrap();
    assert!(
        words.contains("FAILED (failures=1)") && words.contains("code 1"),
        "{tests}"
    );
    assert_eq!(tests["_meta"]["a2ad/state"], "TASK_STATE_COMPLETED");
    assert_eq!(tests["_meta"]["a2ad/exitCode"], 1);
    assert_eq!(tests["isError"], true);

    let grep = run(&server, "exit 1").await;
    assert!(
        grep["content"][0]["text"]
            .as_str()
            .unwrap()
            .contains("code 1"),
        "{grep}"
    );

    let diff = run(&server, "echo '< a'; exit 1").await;
    assert_eq!(diff["content"][0]["text"], "< a\n");
    assert!(last_words(&diff).contains("code 1"), "{diff}");

    let warning = run(&server, "echo careful >&2").await;
    assert!(
        warning["content"][0]["text"]
            .as_str()
            .unwrap()
            .ends_with("stderr:\ncareful"),
        "{warning}"
    );
    assert_eq!(warning["isError"], false);

    let hidden = shell(&["--ok-exit", "0,1", "--show-stderr=off"]);
    let hidden = run(&hidden, "echo secret >&2; exit 1").await;
    assert!(
        last_words(&hidden).contains("code 1") && !hidden.to_string().contains("secret"),
        "{hidden}"
    );
}

#[tokio::test]
async fn a_long_stderr_keeps_both_ends_beside_a_long_stdout() {
    let server = shell(&["--ok-exit", "0,1"]);
    for filler in ["seq 9000", r"yes é | tr -d '\n' | head -c 50000"] {
        let script = format!("{filler}; (echo first; {filler}; echo last) >&2; exit 1");
        let result = run(&server, &script).await;
        let words = last_words(&result);
        assert!(
            words.contains("first") && words.contains("last") && words.contains("code 1"),
            "{words}"
        );
        let shown = format!(
            "{}\n{words}",
            result["content"][0]["text"].as_str().unwrap()
        );
        assert!(shown.len() < 25_000 && shown.lines().count() < 2000);
        let whole = follow_link(&server, words).await;
        assert!(whole.starts_with("first") && whole.ends_with("last\n") && whole.len() > 40_000);
    }
}

#[tokio::test]
async fn a_text_that_some_clients_shorten_ends_with_its_link() {
    let server = shell(&[]);
    let result = run(&server, "printf %015000d 7").await;
    let whole = follow_link(&server, last_words(&result)).await;
    assert_eq!(
        (whole.len(), &result["content"][0]["text"]),
        (15_000, &json!(whole))
    );
}

#[tokio::test]
async fn every_message_is_one_line_for_any_reader() {
    let server = shell(&[]);
    let session = Session::open(&server, json!({})).await;
    let text = "a\u{2028}b\u{2029}c\u{85}";
    for call in [
        session
            .start(
                1,
                "sh",
                json!({"message": format!("sleep 0.1; echo {text}")}),
            )
            .await,
        session
            .post(json!({"jsonrpc": "2.0", "id": text, "method": "ping"}))
            .await,
        session
            .post(json!({"jsonrpc": "2.0", "id": text, "method": "none"}))
            .await,
    ] {
        let body = call.0.text().await.unwrap();
        assert!(body.contains(r"a\u2028b\u2029c\u0085"), "{body}");
    }
}
