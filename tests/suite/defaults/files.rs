//! Files and data arrive as they were sent, and come back as they were written.

use std::fs;

use super::{stdout, with_parts};
use crate::support::cli::run;
use crate::support::common::*;
use crate::support::probes::{JSON, fetch, get};
use crate::support::shell::{Shell, artifact_ids, note};

/// Sends parts that are JSON text, which a generated client could not.
async fn post(server: &Server, parts: &str) -> Value {
    let body = format!(r#"{{"message":{{"messageId":"1","role":"ROLE_USER","parts":[{parts}]}}}}"#);
    let page = fetch(server, "POST /message:send", &[JSON], &body).await;
    assert_eq!(page.status, 200, "{parts}: {}", page.text);
    page.json()["task"].take()
}

#[tokio::test]
async fn a_file_is_its_bytes_however_the_client_encodes_it() {
    let server = Server::start(&["--", "sh", "-c", r#"cat; echo "|"; cat "$A2A_INPUT_DIR"/*"#]);
    for parts in [
        r#"{"raw": "b25lID8+Pw=="}"#,
        r#"{"raw": "b25lID8-Pw"}"#,
        r#"{"raw": "b25l\r\nID8+\nPw==\n"}"#,
        r#"{"raw": "data:text/plain;base64,b25lID8+Pw=="}"#,
        r#"{"url": "data:text/plain;base64,b25lID8+Pw==", "filename": "a.txt"}"#,
        r#"{"url": "data:,one%20%3F%3E%3F"}"#,
        r#"{"url": "data:text/plain;a=1;b=2;base64,b25lID8+Pw=="}"#,
        r#"{"url": "data:text/plain;a=1;base64;b=2,one%20%3F%3E%3F"}"#,
        r#"{"text": "one ?>?", "filename": "a.txt"}"#,
        r#"{"text": ""}, {"raw": "b25lID8+Pw=="}"#,
    ] {
        assert_eq!(
            stdout(&post(&server, parts).await),
            "one ?>?|\none ?>?",
            "{parts}"
        );
    }
    let broken = post(&server, r#"{"url": "data:;base64,***"}"#).await;
    assert_eq!(state(&broken), "REJECTED");
    assert!(note(&broken).contains("parts[0]"), "{broken}");
}

#[tokio::test]
async fn what_a_tool_writes_beside_its_input_or_over_it_comes_back() {
    for (command, expected) in [
        (&["gzip", "-k"][..], &["a.txt.gz"][..]),
        (&["sed", "-i.old", "s/x/y/"], &["a.txt", "a.txt.old"]),
        (&["cat"], &["output"]),
    ] {
        let server = Server::start(&[&["--"], command, &["{a2a.input}"]].concat());
        let task = post(&server, r#"{"raw": "eA==", "filename": "a.txt"}"#).await;
        assert_eq!(artifact_ids(&task), expected);
    }
}

#[tokio::test]
async fn data_that_a_client_has_changed_wins_over_its_old_text() {
    let server = Server::start(&["--", "cat"]);
    for (number, expected) in [(1, "{\"a\": 1}\n"), (2, "{\"a\":2}\n")] {
        let part = json!({"data": {"a": number}, "metadata": {"a2ad.text": "{\"a\": 1}"}});
        assert_eq!(stdout(&post(&server, &part.to_string()).await), expected);
    }
}

#[tokio::test]
async fn another_folder_to_work_in_changes_only_the_arguments_that_are_paths() {
    for (command, expected) in [
        (&["grep", "-c", "error"][..], "1\n"),
        (&["sh", "error"], "script\n"),
        (&["python3", "-m", "tool"], "module\n"),
    ] {
        let launch = Launch::new()
            .file("error", "echo script")
            .file("tool.py", "print('module')");
        let server = launch.start(&[&["--work-dir", "task", "--"], command].concat());
        assert_eq!(stdout(&server.client().run("an error").await), expected);
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_file_that_the_program_never_had_is_named() {
    let shell = Shell::text(Launch::new(), &[]);
    let send = async |script: &str| {
        let file = |name| json!({"raw": "eA==", "filename": name});
        let parts = json!([{"text": script}, file("a.txt"), file("b.txt")]);
        let task = shell.client.send(with_parts(parts)).await.unwrap();
        assert_eq!(state(&task), "COMPLETED");
        note(&task)
    };
    assert_eq!(
        send("cat $A2A_INPUT_DIR/a.txt").await,
        r#"The agent did not open: "b.txt"."#
    );
    assert_eq!(send("cat $A2A_INPUT_DIR/*").await, "");
    assert_eq!(send("mv $A2A_INPUT_DIR/* $A2A_OUTPUT_DIR").await, "");

    let link = json!([{"text": "#"}, {"url": "#https://files.test/c", "filename": "c.pdf"}]);
    let task = shell.client.send(with_parts(link)).await.unwrap();
    assert_eq!(note(&task), r#"The agent got only the URL of: "c.pdf"."#);

    // The warning is no answer, even where there is no other.
    let sent = run(&shell.server, &["send", "-q", "true", "--file", "agent.sh"]);
    assert_eq!((sent.code, sent.text()), (0, ""));
    assert!(
        sent.stderr.contains("did not open: \"agent.sh\""),
        "{sent:?}"
    );
}

#[tokio::test]
async fn output_that_a_background_job_may_have_lost_is_told_of() {
    let shell = Shell::text(Launch::new(), &[]);
    let task = shell.run("echo first; (await never; echo second) &").await;
    assert_eq!((state(&task), &*stdout(&task)), ("COMPLETED", "first\n"));
    assert!(note(&task).contains("is missing"), "{task}");
}

#[tokio::test]
async fn a_tool_that_takes_paths_needs_no_wrapper() {
    let copy = Server::start(&["--", "cp", "{a2a.input}", "{a2a.output}/."]);
    let file = |name| json!({"raw": "eA==", "filename": name});
    let task = copy
        .client()
        .send(with_parts(json!([file("a b; c"), file("-r")])))
        .await
        .unwrap();
    assert_eq!(
        (artifact_ids(&task), &*note(&task)),
        (vec!["_-r", "a b; c"], "")
    );
    let task = copy.client().run("typed").await;
    assert_eq!(text(artifact(&task, "message.txt")), "typed\n");
}

#[tokio::test]
async fn a_number_keeps_its_digits() {
    let numbers = "7340032118822150147,-9007199254740993,123456789012345678901234567890,0.12345678901234567891";
    let quoted = format!("\"{}\"", numbers.replace(',', "\",\""));
    let cat = Server::start(&["--", "cat"]);
    let task = post(
        &cat,
        &format!(r#"{{"data": [{numbers}, 9007199254740991, 0.1, 1e300]}}"#),
    )
    .await;
    assert_eq!(
        stdout(&task),
        format!("[{quoted},9007199254740991,0.1,1e+300]\n")
    );

    let shell = Shell::jsonl(Launch::new(), &[]);
    let line = format!(
        r#""type":"artifact","id":"a","data":[{numbers}],"metadata":{{"n":[{numbers}]}},"memo":[{numbers}]"#
    );
    let task = shell
        .run(&format!("say '{line}'; status input_required"))
        .await;
    let written = artifact(&task, "a");
    assert_eq!(
        written["parts"][0]["data"].to_string(),
        format!("[{quoted}]")
    );
    assert_eq!(written["metadata"]["n"], written["parts"][0]["data"]);
    let next = shell.follow_up(id(&task), r#"printf %s "$line" >turn"#);
    shell.client.send(next).await.unwrap();
    assert!(
        shell
            .read("turn")
            .contains(&format!("\"memo\":[{numbers}]"))
    );
}

#[tokio::test]
async fn a_number_that_a_double_prints_stays_a_number() {
    let whole =
        "1000000000000000000,-597000000000000000000,1234567890123456800,18446744073709552000";
    let written = format!("[{whole},5.97e20,1000000000000000000000,0.10000000000000000555]");
    let printed = format!("[{whole},597000000000000000000,1e+21,0.1]");
    let wanted: Vec<f64> = serde_json::from_str(&written).unwrap();
    let numbers = |task: &Value, id| -> Vec<f64> {
        serde_json::from_value(artifact(task, id)["parts"][0]["data"].clone()).expect(id)
    };

    let cat = Server::start(&["--", "cat"]);
    let task = post(&cat, &format!(r#"{{"data": {written}}}"#)).await;
    assert_eq!(stdout(&task).trim_end(), printed);

    let script = format!("echo '{written}' >$A2A_OUTPUT_DIR/n.json");
    let task = Shell::text(Launch::new(), &[]).run(&script).await;
    assert_eq!(numbers(&task, "n.json"), wanted);
    let script = format!(r#"say '"type":"artifact","id":"n","data":{written}'"#);
    let task = Shell::jsonl(Launch::new(), &[]).run(&script).await;
    assert_eq!(numbers(&task, "n"), wanted);
}

#[tokio::test]
async fn a_file_keeps_its_name_wherever_the_client_gives_it() {
    let server = Server::start(&["--", "sh", "-c", r#"ls "$A2A_INPUT_DIR""#]);
    for (fields, name) in [
        (r#""metadata": {"filename": "a.csv"}"#, "a.csv"),
        (
            r#""metadata": {"name": "label", "fileName": "a.csv"}"#,
            "a.csv",
        ),
        (r#""metadata": {"name": "../../a.csv"}"#, "a.csv"),
        (
            r#""metadata": {"name": 7}, "mediaType": "text/csv""#,
            "part-0.csv",
        ),
        (r#""name": "a.csv""#, "a.csv"),
        (
            r#""file_name": "a.csv", "name": "label", "filename": """#,
            "a.csv",
        ),
        (
            r#""filename": "a.csv", "name": "b", "metadata": {"name": "c"}"#,
            "a.csv",
        ),
        (
            r#""mediaType": "text/csv; Name=\"报告; 1.csv\"""#,
            "报告; 1.csv",
        ),
        (
            r#""mediaType": "text/csv;filename*=UTF-8''%C3%A9.csv""#,
            "é.csv",
        ),
    ] {
        for content in [r#""raw": "eA==""#, r#""url": "data:,x""#] {
            let task = post(&server, &format!("{{{fields}, {content}}}")).await;
            assert_eq!(stdout(&task).trim_end(), name, "{fields}, {content}");
        }
    }
    for kind in ["raw", "url"] {
        let part = json!({kind: "data:text/csv;name=a%20b.csv;base64,eA=="});
        assert_eq!(stdout(&post(&server, &part.to_string()).await), "a b.csv\n");
    }
    // Text that has a label is still no file, and the label does not pass to the next part.
    let labelled =
        r#"{"text": "x", "name": "query", "metadata": {"name": "query"}}, {"raw": "eA=="}"#;
    assert_eq!(stdout(&post(&server, labelled).await), "part-1\n");

    for part in [
        json!({"kind": "file", "file": {"bytes": "eA==", "name": "a.csv"}}),
        json!({"kind": "file", "file": {"bytes": "eA==", "filename": "a.csv"}}),
        json!({"kind": "file", "file": {"bytes": "eA==", "fileName": "a.csv"}}),
        json!({"kind": "file", "file": {"bytes": "eA=="}, "name": "a.csv"}),
        json!({"kind": "file", "file": {"bytes": "eA=="}, "metadata": {"filename": "a.csv"}}),
    ] {
        let task = super::send_in_0_3(&server, &part).await;
        assert_eq!(stdout(&task), "a.csv\n", "{part}");
    }
}

#[tokio::test]
async fn a_json_file_is_data_and_keeps_its_bytes() {
    const FILE: &str = "{\"zeta\": 1.0,\r\n \"price\": 19.90}";
    for options in [&[][..], &["--inline-bytes", "8B"]] {
        let shell = Shell::text(Launch::new().file("r.json", FILE), options);
        let script = "cp r.json $A2A_OUTPUT_DIR";
        let task = shell.run(script).await;
        let part = &artifact(&task, "r.json")["parts"][0];
        if options.is_empty() {
            assert_eq!(part["data"]["price"], 19.9);
        } else {
            assert!(
                part["url"].is_string() && part["metadata"].is_null(),
                "{part}"
            );
        }
        let path = format!("/tasks/{}/artifacts/r.json", id(&task));
        assert_eq!(get(&shell.server, &path, &[]).await.text, FILE);
        run(&shell.server, &["send", "--save", "saved", script]);
        assert_eq!(
            fs::read_to_string(shell.server.path("saved/r.json")).unwrap(),
            FILE
        );
    }
}

#[tokio::test]
async fn each_entry_of_the_output_folder_is_delivered_or_named() {
    let shell = Shell::text(
        Launch::new().file("secret", "hush"),
        &["--work-dir", "task"],
    );
    let secret = shell.server.path("secret");
    let script = format!(
        r#"echo w >worked; here=$PWD; cd "$A2A_OUTPUT_DIR"; mkdir v1 empty; echo x >v1/a
        ln -s v1/a file; ln -s v1 latest; ln -s "$here/worked" .; ln -s .. v1/up
        ln -s {secret:?} stolen; ln -s nowhere dangling; mkfifo fifo
        echo 1 >"$(printf 'n\376')"; echo 2 >"$(printf 'n\377')""#
    );
    let task = shell.run(&script).await;
    assert_eq!(state(&task), "COMPLETED", "{task}");
    let delivered = ["file", "latest/a", r"n\xfe", r"n\xff", "v1/a", "worked"];
    assert_eq!(artifact_ids(&task), delivered);
    assert_eq!(text(artifact(&task, "file")), "x\n");
    let named = r#""dangling", "empty", "fifo", "latest/up", "stolen", "v1/up"."#;
    assert!(note(&task).ends_with(named), "{task}");
}
