//! An ordinary tool answers through the server as it does in a shell.

use std::fs;
use std::process::Command;

use super::shared;
use crate::support::cli::*;
use crate::support::common::*;

const WORDS: &str = "pear fig\nquince é\nfig\nfig";
const COUNT_LINES: &str = "import sys\nfrom helper import TITLE\nprint(TITLE, len(sys.stdin.buffer.read().split(b'\\n')))\n";
const LOOP: &str = r#"while read -r line; do echo "<$line>"; done"#;
const NOT_UTF_8: &[u8] = b"\xff\xfe\0caf\xe9\r\n\x80";

/// Each command, its input, and whether it can also take any bytes.
type Tool = (&'static [&'static str], &'static str, bool);

const OF_EVERY_SYSTEM: &[Tool] = &[
    (&["wc", "-w"], WORDS, true),
    (&["wc", "-l"], WORDS, true),
    (&["cat"], WORDS, true),
    (&["sort"], WORDS, true),
    (&["uniq", "-c"], WORDS, false),
    (&["tr", "a-z", "A-Z"], WORDS, true),
    (&["tail", "-n", "1"], WORDS, true),
    (&["cut", "-d", " ", "-f", "2"], WORDS, false),
    (&["sed", "s/fig/date/"], WORDS, false),
    (&["grep", "-c", "fig"], WORDS, false),
    (&["awk", "{ n += NF } END { print n }"], WORDS, false),
    (&["od", "-c"], WORDS, true),
    (&["base64"], WORDS, true),
    (&["sha256sum"], WORDS, true),
    (&["gzip", "-n"], WORDS, true),
    (&["sh", "-c", LOOP], WORDS, false),
    (
        &["sh", "-c", r#"f=$(mktemp) && cat >"$f" && sort -r "$f""#],
        WORDS,
        true,
    ),
];
const TO_INSTALL: &[Tool] = &[
    (&["bc"], "2^70\n6*7", false),
    (&["jq", "-c", ".a | add"], r#"{"a": [1, 2.5]}"#, false),
    (
        &["sqlite3"],
        "create table t (n);\ninsert into t values (6);\nselect n * 7 from t;",
        false,
    ),
    (&["python3", "count.py"], WORDS, true),
];

fn compare(tools: &[Tool]) {
    for (&(words, input, takes_bytes), is_shared) in
        tools.iter().flat_map(|tool| [(tool, false), (tool, true)])
    {
        let launch = Launch::new()
            .file("count.py", COUNT_LINES)
            .file("helper.py", "TITLE = 'lines'");
        let launch = if is_shared { shared(launch) } else { launch };
        let server = launch.start(&[&["--"], words].concat());
        let in_shell = |script: &str| {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", script, "sh"])
                .args(words)
                .env("TEXT", input);
            shell.current_dir(server.path("")).output().unwrap()
        };
        let expect = |how: &str, sent: Run, script: &str| {
            let wanted = in_shell(script);
            let case = format!("{words:?}, {how}, shared: {is_shared}: {sent:?}");
            assert_eq!(sent.code == 0, wanted.status.success(), "{case}");
            assert_eq!(sent.stdout, wanted.stdout, "{case}");
            wanted.stdout
        };
        let send = ["send", "--token", "ann-secret"];

        let typed = run(&server, &[&send[..], &[input]].concat());
        let answer = expect("typed", typed, r#"printf '%s\n' "$TEXT" | "$@""#);
        assert!(!answer.is_empty(), "{words:?} does not run here");
        let with_newline = format!("{input}\n");
        let inputs = [input.as_bytes(), with_newline.as_bytes(), NOT_UTF_8, b""];
        for bytes in &inputs[..if takes_bytes { 4 } else { 2 }] {
            fs::write(server.path("input.txt"), bytes).unwrap();
            expect(
                "a pipe",
                pipe(&server, &send, bytes),
                r#"cat input.txt | "$@""#,
            );
            let sent = run(&server, &[&send[..], &["--file", "input.txt"]].concat());
            expect("a file", sent, r#"cat input.txt | "$@""#);
        }
    }
}

#[test]
fn the_tools_of_every_system_answer_as_in_a_shell() {
    compare(OF_EVERY_SYSTEM);
}

#[test]
#[ignore = "needs bc, jq, sqlite3 and Python; see .ci/run"]
fn bc_jq_sqlite_and_python_answer_as_in_a_shell() {
    compare(TO_INSTALL);
}

const FAILING_TEST: &str = "import unittest\nclass Sums(unittest.TestCase):\n    def test_sum(self):\n        self.assertEqual(1 + 1, 3)\n";

/// A test runner tells how long it took.
fn without_times(stderr: &str) -> String {
    let lines = stderr.split_inclusive('\n');
    lines.filter(|line| !line.starts_with("Ran ")).collect()
}

/// `words` is a command that exits with 1 on `input`.
async fn compare_failure(words: &[&str], input: &str) {
    let input = &format!("{input}\n");
    for (ok_exit, ends, client_code) in [
        (&[][..], "FAILED", 1),
        (&["--ok-exit", "0,1"], "COMPLETED", 7),
    ] {
        let server = Launch::new()
            .file("input.txt", input)
            .file("expected.txt", "fig\n")
            .file("test_sums.py", FAILING_TEST)
            .start(&[ok_exit, &["--"], words].concat());
        let wanted = Command::new(words[0])
            .args(&words[1..])
            .current_dir(server.path(""))
            .stdin(fs::File::open(server.path("input.txt")).unwrap())
            .output()
            .unwrap();
        assert_eq!(wanted.status.code(), Some(1), "{words:?}: {wanted:?}");
        let wanted_stderr = without_times(str::from_utf8(&wanted.stderr).unwrap());

        let task = server.client().run(input).await;
        let case = format!("{words:?} {ok_exit:?}: {task}");
        let status = &task["status"]["message"];
        assert_eq!(state(&task), ends, "{case}");
        assert_eq!(status["metadata"]["a2ad.exitCode"], 1, "{case}");
        assert_eq!(super::stdout(&task).as_bytes(), wanted.stdout, "{case}");
        let mut told = "The agent exited with code 1.\n".to_owned();
        if ends == "FAILED" {
            told += &wanted_stderr;
        } else {
            let stderr = text(artifact(&task, "stderr"));
            assert_eq!(without_times(&stderr), wanted_stderr, "{case}");
        }
        assert_eq!(without_times(&text(status)), told.trim_end(), "{case}");

        let sent = pipe(&server, &["send", "-q"], input.as_bytes());
        let case = format!("{words:?} {ok_exit:?}: {sent:?}");
        assert_eq!(sent.code, client_code, "{case}");
        assert_eq!(sent.stdout, wanted.stdout, "{case}");
        let stderr = without_times(&sent.stderr);
        assert!(stderr.contains(wanted_stderr.trim_end()), "{case}");
    }
}

#[tokio::test]
async fn grep_diff_and_a_compiler_fail_as_in_a_shell() {
    compare_failure(&["grep", "plum"], WORDS).await;
    compare_failure(&["diff", "expected.txt", "-"], WORDS).await;
    // Rust needs this compiler too, so it is there.
    let source = "int main(void) { return missing; }";
    compare_failure(&["cc", "-fsyntax-only", "-x", "c", "-"], source).await;
}

#[tokio::test]
#[ignore = "needs Python; see .ci/run"]
async fn a_test_runner_fails_as_in_a_shell() {
    compare_failure(&["python3", "-m", "unittest"], "go").await;
}

#[tokio::test]
#[ignore = "needs Python; see .ci/run"]
async fn a_canceled_python_agent_keeps_what_it_printed() {
    let script = "import time\nprint('so far')\nopen('printed', 'w')\ntime.sleep(600)";
    // The second is the upgrade step.
    for (options, kept) in [(&[][..], "so far\n"), (&["--env", "PYTHONUNBUFFERED="], "")] {
        let mut launch = Launch::new().file("agent.py", script);
        launch.command.env_remove("PYTHONUNBUFFERED");
        let server = launch.start(&[options, &["--", "python3", "agent.py"]].concat());
        let id = server.client().submit(say("go")).await.unwrap();
        eventually("it has printed", async || {
            server.path("printed").exists().then_some(())
        })
        .await;
        assert_eq!(
            super::stdout(&server.client().cancel(&id).await.unwrap()),
            kept
        );
    }
}

#[test]
fn a_pipe_that_is_not_sent_is_named_and_left_unread() {
    let server = Server::start(&["--", "cat"]);
    let script = r#"printf 'one\ntwo\n' | while read -r word; do "$0" send -q "$word"; done"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_a2ad")]);
    let output = shell
        .env("A2AD_CLIENT_ADDR", &server.address)
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"one\ntwo\n");
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        stderr.lines().count() == 1 && stderr.contains("`-`"),
        "{stderr}"
    );

    let both = pipe(&server, &["send", "-q", "title", "-"], NOT_UTF_8);
    assert_eq!(both.stdout, [b"title\n", NOT_UTF_8].concat());
    assert_eq!(both.stderr, "");
}

#[test]
fn the_hint_for_a_question_runs_as_printed() {
    let launch = shared(Launch::new()).file("a2ad.toml", "[agents.first]\n[agents.second]");
    let server = launch.start(&["--config", "a2ad.toml"]);
    let send = ["send", "--addr", &server.address, "--agent", "second"];
    let asked = run(
        &server,
        &[&send[..], &["--token", "ann-secret", "ask"]].concat(),
    );
    let (_, hint) = asked.stderr.split_once("answer with: ").unwrap();
    assert!(
        !hint.contains("ann-secret") && hint.contains("--token"),
        "{hint}"
    );
    let mut shell = Command::new("sh");
    let script = format!("a2ad() {{ \"$0\" \"$@\"; }}; {hint}");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_a2ad")]);
    let answered = shell
        .env("A2AD_CLIENT_TOKEN", "ann-secret")
        .output()
        .unwrap();
    assert_eq!(answered.stdout, b"TEXT", "{answered:?}");
}
