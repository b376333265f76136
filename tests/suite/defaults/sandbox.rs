//! The sandbox of a shared server: what it keeps from an agent, and what still runs in it.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::{TOKENS, caller, in_context, shared, stdout};
use crate::support::cli::check;
use crate::support::common::*;
use crate::support::shell::Shell;

/// Prints whatever a process can find of other callers and of the server.
const PRY: &str = r#"exec 2>/dev/null; env; ls -R . "$TMPDIR/../.."; cat /proc/[0-9]*/environ
    find . "$TMPDIR/../.." -type f ! -name '*.sh' -exec cat {} +; for file in $KNOWN; do cat "$file"; done"#;
/// Leaves a mark, in a file's name and in its content, wherever a process can write.
const MARK: &str = r#"mark=ANN$((40 + 2)); echo $mark >&2
    for folder in . "$TMPDIR" "$HOME" "$A2A_INPUT_DIR" "$A2A_OUTPUT_DIR" "$A2A_CONTEXT_DIR" /tmp /dev/shm; do
        [ "$folder" ] && echo $mark >"$folder/$mark" && printf '%s ' "$folder/$mark"
    done"#;
const CONFIG: &str = r#"
    store = "sqlite:tasks.db"
    context-dir = "contexts"
    [agents.text]
    command = ["sh", "text.sh"]
    [agents.jsonl]
    command = ["sh", "jsonl.sh"]
    mode = "jsonl"
    [agents.acp]
    command = ["sh", "acp.sh"]
    mode = "acp"
    [agents.worker]
    command = ["sh", "jsonl.sh"]
    mode = "jsonl"
    workers = 1
    context-dir = "of-workers"
    [agents.other]
    command = ["true"]
    env = { KEY = "other-secret" }
"#;
/// Each agent runs the script that its message names, and answers with what that prints.
const TEXT: &str = r#"read -r script; . "./$script"; [ "$HOLD" ] && echo && sleep 600; true"#;
const JSONL: &str = r#"while read -r line; do
    id=${line#*\"taskId\":\"}; script=${line##*\"text\":\"}; script=${script%%\"*}
    printf '{"type":"chunk","taskId":"%s","id":"output","text":"%s\\n"}\n' "${id%%\"*}" "$( (. "./$script") | tr -cd 'a-zA-Z0-9/. -')"
    [ "$script" = mark.sh ] && sleep 600; printf '{"type":"status","taskId":"%s","state":"completed"}\n' "${id%%\"*}"
done"#;
const ACP: &str = r#"answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$@"; }
read -r line; answer 1 '{"protocolVersion":1}'; read -r line; answer 2 '{"sessionId":"s"}'
read -r line; script=${line##*\"text\":\"}; script=${script%%\"*}
printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"%s\\n"}}}}\n' "$( (. "./$script") | tr -cd 'a-zA-Z0-9/. -')"
[ "$script" = mark.sh ] && sleep 600; answer 3 '{"stopReason":"end_turn"}'; read -r line"#;

fn to(agent: &str, script: &str) -> Value {
    let mut request = in_context(say(script), "same");
    request["tenant"] = agent.into();
    request
}

fn all_text(task: &Value) -> String {
    task["artifacts"]
        .as_array()
        .into_iter()
        .flatten()
        .map(text)
        .collect()
}

#[tokio::test]
async fn no_agent_gives_a_caller_anothers_files_or_the_servers_secrets() {
    for launch in [Launch::new(), Launch::unprivileged()] {
        let server = shared(launch)
            .file("a2ad.toml", CONFIG)
            .file("tokens.old", TOKENS)
            .file("text.sh", TEXT)
            .file("jsonl.sh", JSONL)
            .file("acp.sh", ACP)
            .file("mark.sh", format!("{MARK}; HOLD=1"))
            .file("pry.sh", "")
            .file("readme", "for-everyone")
            .env("CI_TOKEN", "ann-secret")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "key=collector-secret")
            .start(&["--config", "a2ad.toml", "--cancel-grace", "0s"]);
        fs::hard_link(server.path("tokens"), server.path("linked")).unwrap();
        let (ann, bob) = (caller(&server, "ann"), caller(&server, "bob"));

        let mut known = String::new();
        for agent in ["text", "jsonl", "acp"] {
            let id = ann.submit(to(agent, "mark.sh")).await.unwrap();
            let get = async || {
                ann.call("GetTask", json!({"tenant": agent, "id": id}))
                    .await
            };
            let marked =
                async || Some(all_text(&get().await.unwrap())).filter(|text| text.ends_with('\n'));
            known += &eventually("she has left her marks", marked)
                .await
                .replace('\n', " ");
        }
        assert!(known.matches("ANN42").count() >= 8, "{known}");
        // Bob is even told where her files are.
        fs::write(
            server.path("pry.sh"),
            format!("KNOWN='{known} tokens tasks.db'; {PRY}"),
        )
        .unwrap();
        for agent in ["text", "jsonl", "acp", "worker"] {
            let task = bob.send(to(agent, "pry.sh")).await.unwrap();
            let found = all_text(&task);
            assert!(found.contains("for-everyone"), "{agent}: {task}");
            for private in ["ANN42", "-secret", "SQLite"] {
                assert!(!found.contains(private), "{agent} gave {private}: {found}");
            }
        }
        server.logs(&["--work-dir", "--allow-write"]).await;
    }
}

#[tokio::test]
async fn a_secret_that_is_replaced_stays_hidden_from_a_worker() {
    let launch = shared(Launch::new())
        .file("staged", TOKENS)
        .file("linked", TOKENS);
    let mut shell = Shell::workers_on(launch.file("read.sh", ""), &["--workers", "1"]);
    shell.client = caller(&shell.server, "ann");
    let read = shell.request(
        r#"status completed "$(cat tokens agent.sh | grep -c -e ann-secre[t] -e ^named)""#,
    );
    let count = async || {
        let task = shell.client.send(read.clone()).await.unwrap();
        text(&task["status"]["message"])
    };
    let path = |name| shell.server.path(name);
    assert_eq!(count().await, "1");
    fs::rename(path("staged"), path("tokens")).unwrap();
    assert_eq!(count().await, "1");
    symlink("linked", path("link")).unwrap();
    fs::rename(path("link"), path("tokens")).unwrap();
    assert_eq!(count().await, "1");
}

#[tokio::test]
async fn an_agent_has_its_environment_the_usual_devices_and_no_disk() {
    let mut shell = Shell::text(shared(Launch::new()).env("MODEL", "small"), &[]);
    shell.client = caller(&shell.server, "ann");
    let script = r#"set -e; : <>/dev/ptmx; head -c 1 /dev/urandom >/dev/null; ls >/dev/null; echo $MODEL >/dev/stdout
        for device in /dev/*; do if [ -b "$device" ] && (: <"$device") 2>/dev/null; then echo "$device"; fi; done"#;
    assert_eq!(stdout(&shell.run(script).await), "small\n");
}

#[tokio::test]
#[ignore = "needs Python, Node and a JDK; see .ci/run"]
async fn python_node_and_java_run_with_no_option() {
    let python = "import os, pty, tempfile, helper\npty.openpty()\ntempfile.TemporaryFile()\nprint(helper.WORD)";
    let java = r#"class Main { public static void main(String[] all) throws Exception {
        java.io.File.createTempFile("abc", null); System.out.println("ran"); } }"#;
    for (prepare, command) in [
        ("true", "python3 main.py"),
        (
            "python3 -m venv --without-pip venv; mv helper.py venv/lib/*/site-packages",
            "venv/bin/python main.py",
        ),
        (
            "mkdir -p node_modules/word; echo 'module.exports = \"ran\"' >node_modules/word/index.js",
            "node main.js",
        ),
        ("true", "java Main.java"),
    ] {
        let launch = shared(Launch::new())
            .file("main.py", python)
            .file("helper.py", "WORD = 'ran'")
            .file("main.js", "console.log(require('word'))")
            .file("Main.java", java);
        let prepared = Command::new("sh")
            .args(["-ec", prepare])
            .current_dir(launch.path(""))
            .status();
        assert!(prepared.unwrap().success());
        let options = ["--context-dir", "contexts", "--"];
        let server = launch.start(&Vec::from_iter(
            options.into_iter().chain(command.split(' ')),
        ));
        let task = caller(&server, "ann").run("go").await;
        assert_eq!(stdout(&task), "ran\n", "{command}: {task}");
    }
}

/// Has the kernel seem to offer this version of Landlock. The rules that a2ad then makes are that version's.
fn with_landlock(version: u32) -> Launch {
    let shim = format!(
        r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        long syscall(long n, long a, long b, long c, long d, long e, long f) {{
            if (n == 444 && !{version}) return errno = ENOSYS, -1;
            if (n == 444 && (int) c == 1) return {version};
            return ((long (*)(long, ...)) dlsym(RTLD_NEXT, "syscall"))(n, a, b, c, d, e, f);
        }}"#
    );
    let launch = Launch::new().file("shim.c", shim);
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", "shim.so", "shim.c", "-ldl"]);
    assert!(
        compiler
            .current_dir(launch.path(""))
            .status()
            .unwrap()
            .success()
    );
    let shim = launch.path("shim.so");
    launch.env("LD_PRELOAD", shim.to_str().unwrap())
}

#[tokio::test]
async fn an_old_kernel_hides_the_files_and_check_says_what_it_cannot_stop() {
    let launch = shared(with_landlock(1));
    let report = check(&launch, &["--", "cat"]);
    for words in ["sandbox = \"basic\"", "Linux 6.2", "Linux 6.12", "tokens"] {
        assert!(report.text().contains(words), "{words}: {report:?}");
    }
    assert_eq!(check(&launch, &["--sandbox", "--", "cat"]).code, 2);
    let mut shell = Shell::text(launch, &[]);
    shell.client = caller(&shell.server, "ann");
    let script = r#"cat tokens; echo >new; f=$(mktemp); echo mine >"$f"; mv "$f" "$A2A_OUTPUT_DIR/f"; kill -0 $PPID && echo old"#;
    let task = shell.run(script).await;
    assert_eq!(
        (&*stdout(&task), &*text(artifact(&task, "f"))),
        ("old\n", "mine\n")
    );
    assert!(!shell.server.path("new").exists());
}

#[tokio::test]
async fn without_landlock_only_a_server_that_promises_no_separation_starts() {
    let launch = shared(with_landlock(0));
    let refused = check(&launch, &["--", "cat"]);
    assert!(
        refused.code == 2 && refused.stderr.contains("--sandbox=off"),
        "{refused:?}"
    );
    assert_eq!(check(&launch, &["--sandbox=off", "--", "cat"]).code, 0);
    let server = with_landlock(0).start(&["--allow-anonymous", "--", "cat"]);
    server.logs(&["WARN", "no sandbox"]).await;
}

#[test]
#[cfg(feature = "postgres")]
fn the_files_in_a_postgres_url_are_secrets() {
    let launch = shared(Launch::new()).file("passwords", "");
    let launch = launch.env(
        "A2AD_STORE",
        "postgres://ann@127.0.0.1:1/tasks?passfile=passwords",
    );
    assert!(
        check(&launch, &["--", "cat"])
            .text()
            .contains("hidden: \"passwords\"")
    );
    let launch = launch.env("TMPDIR", "/tmp");
    let strict = check(
        &launch,
        &["--sandbox", "--allow-read", "passwords", "--", "cat"],
    );
    assert!(
        strict.stderr.contains("the store or its password"),
        "{strict:?}"
    );
    let typed = check(
        &launch,
        &[
            "--store",
            "postgres://ann:hush@127.0.0.1:1/tasks",
            "--",
            "cat",
        ],
    );
    assert!(typed.stderr.contains("A2AD_STORE"), "{typed:?}");
}

#[tokio::test]
async fn a_token_within_a_longer_variable_is_not_inherited() {
    let launch = super::shared(Launch::new()).env("KEPT", "no secret");
    let launch = launch
        .env("HEADER", "Bearer bob-secret")
        .env("ALL", "ann:ann-secret,x:y");
    let server = launch.start(&["--", "sh", "-c", "echo $HEADER $ALL $KEPT"]);
    let task = super::caller(&server, "ann").run("hi").await;
    assert_eq!(super::stdout(&task), "no secret\n");
}
