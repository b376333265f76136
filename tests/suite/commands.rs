//! The client commands, against the real server.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Child;

use crate::support::cli::*;
use crate::support::common::*;
use rustix::process::{Pid, Signal, kill_process};

fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    let mut stdout = BufReader::with_capacity(1, child.stdout.as_mut().unwrap());
    stdout.read_line(&mut line).unwrap();
    line
}

#[test]
fn the_answer_is_on_stdout_and_the_state_is_the_exit_code() {
    let server = Server::start(&[]);
    for (args, code, stdout, stderr) in [
        (
            &["send", "echo one two"][..],
            0,
            "one two",
            "completed: task",
        ),
        (&["send", "echo", "one", "two"], 0, "one two", ""),
        (&["send", "reply hi"], 0, "hi", ""),
        (&["send", "fail"], 1, "", "Failed, as asked."),
        (&["send", "reject"], 3, "", "Rejected, as asked."),
        (&["send", "ask"], 5, "", "What next?"),
        (&["send", "auth"], 5, "", "a2ad send --task"),
        (&["send", "--file", "absent"], 2, "", "cannot read absent"),
        (&["send", "--addr", "ftp://x", "hi"], 2, "", "use HOST:PORT"),
        (&["send", "--header", "x", "hi"], 2, "", "NAME:VALUE"),
        (&["list", "--state", "done"], 2, "", "use submitted"),
        (&["get"], 2, "", "TASK_ID"),
        (&["send", "--agent", "other", "hi"], 6, "", "no agent here"),
        (&["get", "unknown"], 6, "", "there is no task"),
        (&["watch", "unknown"], 6, "", "there is no task"),
        (&["list", "--all"], 6, "", "--operators"),
    ] {
        let run = run(&server, args);
        assert_eq!((run.code, run.text()), (code, stdout), "{args:?}: {run:?}");
        assert!(run.stderr.contains(stderr), "{args:?}: {run:?}");
    }
    assert_eq!(run(&server, &["send", "-q", "hi"]).stderr, "");

    let mut late = command(&server, &["send", "hi", "--addr", &server.address]);
    late.current_dir("/");
    drop(server);
    let run = finish(late.spawn().unwrap());
    assert!(
        run.code == 6 && run.stderr.contains("cannot reach"),
        "{run:?}"
    );
}

#[test]
fn a_script_answers_a_question_and_goes_on_in_the_context() {
    let server = Server::start(&[]);
    let asked = run(&server, &["send", "--json", "ask"]).json();
    assert_eq!(state(&asked), "INPUT_REQUIRED");
    let answered = run(&server, &["send", "--task", id(&asked), "echo yes"]);
    assert_eq!((answered.code, answered.text()), (0, "yes"));
    let late = run(&server, &["send", "--task", id(&asked), "echo no"]);
    assert_eq!((late.code, late.text()), (6, ""));

    let context = asked["contextId"].as_str().unwrap();
    let next = run(&server, &["send", "--json", "--context", context, "more"]).json();
    assert_eq!(next["contextId"], context);
    assert_eq!(run(&server, &["get", "--json", id(&next)]).json(), next);

    run(&server, &["send", "elsewhere \x1b[31mred\nline"]);
    let page = run(&server, &["list", "--json", "--context", context]).json();
    assert_eq!(page["totalSize"], 2);
    let table = run(&server, &["list", "--state", "completed", "--limit", "2"]);
    let lines: Vec<_> = table.text().lines().collect();
    assert!(
        lines.len() == 3 && lines[1].ends_with("elsewhere red line"),
        "{table:?}"
    );
    assert!(lines[2].starts_with(id(&next)) && table.stderr.contains("2 of 3"));
}

#[test]
fn stdin_and_stdout_are_byte_for_byte() {
    let server = Server::start(&["--", "cat"]);
    let large = "żółw\r\n\x1b[1m".repeat(500_000);
    for input in [&b"no newline"[..], b"\xff\x00binary", large.as_bytes()] {
        assert!(pipe(&server, &["send"], input).stdout == input);
    }
    assert_eq!(
        pipe(&server, &["send", "sum:", "-"], b"1 2").text(),
        "sum:\n1 2"
    );
}

#[test]
fn files_go_in_and_are_saved_only_inside_the_folder() {
    let script = r#"cp "$A2A_INPUT_DIR"/* "$A2A_OUTPUT_DIR"; echo copied"#;
    let server = Server::start(&["--", "sh", "-c", script]);
    fs::write(server.path("in.png"), b"\x89PNG\xff").unwrap();
    let shown = run(&server, &["send", "--file", "in.png"]);
    assert!(
        shown.text() == "copied\n" && shown.stderr.contains("--save"),
        "{shown:?}"
    );
    for saved in ["out/in.png", "out/in.png.1"] {
        run(&server, &["send", "--file", "in.png", "--save", "out"]);
        assert_eq!(fs::read(server.path(saved)).unwrap(), b"\x89PNG\xff");
    }

    let line = r#"{"type":"artifact","name":"../../up","text":"x"}"#;
    let server = Server::start(&["--mode", "jsonl", "--", "echo", line]);
    run(&server, &["send", "go", "--save", "out"]);
    assert_eq!(fs::read(server.path("out/up")).unwrap(), b"x");
}

#[test]
fn an_artifact_that_comes_as_a_link_is_fetched() {
    let server = Server::start(&["--inline-bytes", "1KiB"]);
    let text = "long ".repeat(1000);
    assert_eq!(run(&server, &["send", &text]).text(), text);
    let task = run(&server, &["send", "--json", &text]).json();
    assert_eq!(run(&server, &["get", id(&task)]).text(), text);
}

#[tokio::test]
async fn ctrl_c_cancels_and_keeps_the_partial_answer() {
    let script = "trap 'echo last; exit' TERM; echo first; while sleep 0.05; do :; done";
    let server = Server::start(&["--", "sh", "-c", script]);
    let mut child = command(&server, &["send", "--stream", "go"])
        .spawn()
        .unwrap();
    assert_eq!(first_line(&mut child), "first\n");
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let run = finish(child);
    assert_eq!((run.code, run.text()), (4, "last\n"), "{run:?}");
    let page = server.client().call("ListTasks", json!({})).await.unwrap();
    assert_eq!(state(&page["tasks"][0]), "CANCELED");
}

#[test]
fn watch_follows_a_task_with_and_without_streaming() {
    let script = "echo first; until [ -e go ]; do sleep 0.02; done; rm go; echo second";
    for streaming in [true, false] {
        let card = json!({"capabilities": {"streaming": streaming}}).to_string();
        let launch = Launch::new().file("card.json", card);
        let server = launch.start(&["--card", "card.json", "--", "sh", "-c", script]);
        let task = run(&server, &["send", "--detach", "go"])
            .text()
            .trim()
            .to_owned();
        for args in [
            ["watch", "--stream", &task],
            ["send", "--stream=on", "again"],
        ] {
            let mut child = command(&server, &args).spawn().unwrap();
            assert_eq!(first_line(&mut child), "first\n");
            File::create(server.path("go")).unwrap();
            let rest = finish(child);
            assert_eq!((rest.code, rest.text()), (0, "second\n"), "{rest:?}");
        }
        assert_eq!(run(&server, &["watch", &task]).text(), "first\nsecond\n");
        let event = run(&server, &["watch", "--json", &task]).json();
        assert_eq!(state(&event), "COMPLETED");
    }
}

#[cfg(feature = "sqlite")]
#[test]
fn watch_outlasts_a_restart_of_the_server() {
    let database = Database::new(Store::Sqlite);
    let line = r#"{"type":"chunk","name":"log","text":"once\n"}
        {"type":"status","state":"input_required","text":"Go on?"}"#;
    let start = |address| {
        let launch = Launch::new().env("A2AD_LISTEN", address);
        launch.start(&[
            "--store",
            &database.url,
            "--mode",
            "jsonl",
            "--",
            "printf",
            "%s\n",
            line,
        ])
    };
    let server = start("127.0.0.1:0");
    let task = run(&server, &["send", "--json", "go"]).json();
    let mut watch = command(&server, &["watch", "--stream", id(&task)])
        .spawn()
        .unwrap();
    assert_eq!(first_line(&mut watch), "once\n");
    let address = server.address.clone();
    drop(server);

    let server = start(&address);
    assert_eq!(run(&server, &["cancel", id(&task)]).code, 0);
    let rest = finish(watch);
    assert_eq!((rest.code, rest.text()), (4, ""), "{rest:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn in_a_terminal_it_asks_the_agents_questions() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let peer = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let server = Server::start(&[]);
    let mut send = command(&server, &["send", "ask"]);
    let child = send.stdin(peer()).stderr(peer()).spawn().unwrap();
    drop(send);

    for answer in ["ask\n", "echo done\n"] {
        let mut screen = String::new();
        while !screen.ends_with("What next?\r\n> ") {
            let mut byte = [0];
            terminal.read_exact(&mut byte).expect(&screen);
            screen.push(byte[0].into());
        }
        terminal.write_all(answer.as_bytes()).unwrap();
    }
    let run = finish(child);
    assert_eq!((run.code, run.text()), (0, "done"));
}

#[test]
fn a_list_says_when_it_leaves_out_other_agents() {
    let config = "[agents.one]\ncommand = ['cat']\n[agents.two]\ncommand = ['cat']";
    let server = Launch::new()
        .file("a.toml", config)
        .start(&["--config", "a.toml"]);
    let listed = run(&server, &["list"]);
    assert!(listed.stderr.contains("one of: one, two"), "{listed:?}");
    assert_eq!(run(&server, &["list", "--agent", "one"]).stderr, "");
    assert_eq!(run(&Server::start(&[]), &["list"]).stderr, "");
}

#[test]
fn an_approver_is_led_to_the_question_and_told_that_a_denial_counted() {
    let launch = Launch::new().file("tokens", "ci:ci-token\nann:ann-token");
    let server = launch.start(&["--tokens", "tokens", "--approvers", "ann"]);
    let send =
        |token, args: &[&str]| run(&server, &[&["send", "-q", "--token", token], args].concat());
    let lost = send("ann-token", &["--task", "unknown", "fail"]);
    assert!(lost.stderr.contains("a2ad list --approvals"), "{lost:?}");
    let asked = send("ci-token", &["--json", "ask"]).json();
    let denied = send("ann-token", &["--task", id(&asked), "fail"]);
    assert_eq!(denied.code, 1, "{denied:?}");
    assert!(denied.stderr.contains("answer was accepted"), "{denied:?}");
}

#[test]
fn tls_with_a_client_certificate() {
    let [own, client] = ["server.test", "ann"].map(|name| {
        let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        let key = rcgen::KeyPair::generate().unwrap();
        (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
    });
    let launch = Launch::new().file("cert", own.0).file("key", own.1);
    let launch = launch.file("ann", client.0).file("ann.key", client.1);
    let options = "--tls-cert cert --tls-key key --tls-client-ca ann -- printenv A2A_CALLER";
    let server = launch.start(&options.split(' ').collect::<Vec<_>>());
    for (options, code, words) in [
        (
            "--tls-ca cert --tls-name server.test --tls-cert ann --tls-key ann.key",
            0,
            "completed",
        ),
        (
            "--tls-ca cert --tls-name server.test",
            6,
            "client certificate",
        ),
        ("--tls-ca cert", 6, "not valid for name"),
        (
            "--tls-ca cert",
            6,
            "\"server.test\"; give the name that it has with --tls-name",
        ),
        (
            "--tls-ca ann --tls-name server.test",
            6,
            "invalid peer certificate: no trusted authority has signed it",
        ),
        ("--quiet", 6, "TLS"),
    ] {
        let args: Vec<_> = ["send", "hi"]
            .into_iter()
            .chain(options.split(' '))
            .collect();
        let run = run(&server, &args);
        assert!(
            run.code == code && run.stderr.contains(words),
            "{options}: {run:?}"
        );
        assert_eq!(run.text(), if code == 0 { "ann\n" } else { "" });
    }
}

#[test]
fn an_operator_finds_reads_cancels_and_erases() {
    let launch = Launch::new().file("tokens", "ann:ann-secret\nolga:olga-secret");
    let script = "echo stuck on a lock >&2; echo first; exec sleep 600";
    let server = launch.start(&[
        "--tokens",
        "tokens",
        "--operators",
        "olga",
        "--",
        "sh",
        "-c",
        script,
    ]);
    assert!(run(&server, &["list"]).stderr.contains("--token"));
    let mut ann = command(
        &server,
        &["send", "--token", "ann-secret", "--stream", "a job"],
    )
    .spawn()
    .unwrap();
    first_line(&mut ann);

    let as_olga = |args: &[&str]| {
        let mut command = command(&server, args);
        finish(
            command
                .env("A2AD_CLIENT_TOKEN", "olga-secret")
                .spawn()
                .unwrap(),
        )
    };
    assert_eq!(as_olga(&["list"]).text().lines().count(), 1);
    let table = as_olga(&["list", "--all", "--caller", "ann"]);
    let row: Vec<_> = table
        .text()
        .lines()
        .nth(1)
        .unwrap()
        .split_whitespace()
        .collect();
    let task = row[0];
    assert_eq!(
        [row[1], row[3], row[4], row[7]],
        ["working", "sh", "ann", "job"]
    );
    assert!(row[5].ends_with(&format!(":{}", server.pid())));

    assert_eq!(as_olga(&["get", task]).code, 6);
    let read = as_olga(&["get", "--all", task]);
    assert!(
        read.text() == "first\n" && read.stderr.contains("caller: ann"),
        "{read:?}"
    );
    let give_up = std::time::Instant::now() + PATIENCE;
    while !as_olga(&["get", "--all", task])
        .stderr
        .contains("stderr: stuck on a lock")
    {
        assert!(std::time::Instant::now() < give_up, "no stderr is shown");
    }
    assert_eq!(as_olga(&["cancel", "--all", task]).code, 0);
    assert_eq!(finish(ann).code, 4);
    assert_eq!(
        as_olga(&["erase", "ann"]).text(),
        "erased 1 finished tasks of ann\n"
    );
    assert_eq!(as_olga(&["get", "--all", task]).code, 6);
}
