//! What `send`, `get` and `watch` print as a task's result, and how the commands find their tasks.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Child;

use base64::prelude::*;
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::cli::*;
use crate::support::common::*;

/// A `jsonl` agent that says whatever is in the file `lines`, and then runs the script `then`.
fn player(options: &[&str]) -> Server {
    let agent = ["--mode", "jsonl", "--", "sh", "-c", "cat lines; . ./then"];
    let launch = Launch::new().file("then", "");
    launch.start(&[options, &agent].concat())
}

fn play(server: &Server, lines: &[Value], args: &[&str]) -> Run {
    prepare(server, lines);
    run(server, &[&["send", "go"], args].concat())
}

fn prepare(server: &Server, lines: &[Value]) {
    let lines = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    fs::write(server.path("lines"), lines).unwrap();
}

fn whole(id: &str, part: Value) -> Value {
    json!({"type": "artifact", "id": id, "parts": [part]})
}

fn status(state: &str, text: &str) -> Value {
    json!({"type": "status", "state": state, "text": text})
}

/// The id in the last line that a command writes on stderr.
fn task_in(run: &Run) -> &str {
    let (_, rest) = run.stderr.rsplit_once(": task ").expect(&run.stderr);
    rest.split(' ').next().unwrap()
}

fn any_part(random: &mut Rng) -> Value {
    let texts = [
        "",
        "a",
        "line\n",
        "żółw\u{2028}",
        "\n",
        &"long ".repeat(300),
    ];
    let text = *random.choice(&texts).unwrap();
    let bytes = BASE64_STANDARD.encode([0xff, 0, random.u8(..)]);
    let name = ["one.txt", "two.bin"][random.usize(..2)];
    match random.u8(..10) {
        0 => json!({"data": {"n": random.u8(..), "text": text}}),
        1 => json!({"url": "https://example.com/report"}),
        2 => json!({"text": text, "filename": name}),
        3 => json!({"raw": bytes, "filename": name}),
        4 => json!({"raw": bytes}),
        _ => json!({"text": text}),
    }
}

/// Chunks and whole artifacts under a few ids, so that they interleave, append and replace.
fn any_output(random: &mut Rng) -> Value {
    let parts = Vec::from_iter((0..[1, 1, 1, 3][random.usize(..4)]).map(|_| any_part(random)));
    let id = ["a", "b", "stderr"][random.usize(..3)];
    match random.u8(..8) {
        0 => status("working", "Thinking."),
        1..4 => json!({"type": "artifact", "id": id, "parts": parts}),
        _ => json!({"type": "chunk", "id": id, "parts": parts, "last": random.u8(..4) == 0}),
    }
}

#[test]
fn send_into_a_pipe_equals_get_afterwards() {
    let servers = [&[][..], &["--inline-bytes", "1KiB"]]
        .map(|more| player(&[more, &["--ok-exit", "0,2"]].concat()));
    let endings = [
        ("completed", 0),
        ("failed", 1),
        ("rejected", 3),
        ("input_required", 5),
        ("auth_required", 5),
    ];
    let mut codes = BTreeSet::new();
    for seed in 0..100 {
        let (mut random, server) = (Rng::with_seed(seed), &servers[seed as usize % 2]);
        let (mut answers, mut turns) = (None::<String>, Vec::new());
        loop {
            let mut lines = Vec::from_iter((0..random.u8(..6)).map(|_| any_output(&mut random)));
            let (code, exit) = match endings.get(random.usize(..endings.len() + 3)) {
                Some(&(state, code)) => {
                    lines.push(status(state, "Last words."));
                    (code, 0)
                }
                // The process's own exit decides.
                None => [(0, 0), (1, 1), (7, 2)][random.usize(..3)],
            };
            fs::write(server.path("then"), format!("exit {exit}")).unwrap();
            let args = Vec::from_iter(answers.iter().flat_map(|id| ["--task", id]));
            let sent = play(server, &lines, &args);
            turns.push(Value::from(lines).to_string());
            let task = task_in(&sent);
            let got = run(server, &["get", task]);
            let case = format!("seed {seed}: {turns:#?}\n{sent:?}\n{got:?}");
            assert!(sent.code == code && got.code == code, "{case}");
            assert!(sent.stdout == got.stdout, "{case}");
            codes.insert(code);
            if code == 5 && random.bool() {
                answers = Some(task.to_owned());
                continue;
            }
            let code = if code == 5 {
                assert_eq!(run(server, &["cancel", task]).code, 0);
                4
            } else {
                code
            };
            let (watched, got) = (run(server, &["watch", task]), run(server, &["get", task]));
            assert!(watched.code == code && got.code == code, "{case}");
            assert!(watched.stdout == got.stdout, "{case}");
            codes.insert(code);
            break;
        }
    }
    assert_eq!(Vec::from_iter(codes), [0, 1, 3, 4, 5, 7]);
}

/// There is no task to get afterwards, so a reply is compared with a task of the same parts.
#[test]
fn a_bare_reply_prints_as_a_task_with_its_parts_does() {
    let server = player(&["--may-reply"]);
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let parts = Vec::from_iter((0..random.u8(1..4)).map(|_| any_part(&mut random)));
        let replied = play(&server, &[json!({"type": "reply", "parts": parts})], &[]);
        assert!(!replied.stderr.contains(": task "), "{replied:?}");
        let line = json!({"type": "artifact", "id": "a", "parts": parts});
        let got = run(&server, &["get", task_in(&play(&server, &[line], &[]))]);
        assert_eq!((replied.code, replied.stdout), (0, got.stdout), "{parts:?}");
    }
}

#[test]
fn a_programs_failing_code_is_exit_code_7_and_its_stderr_is_shown() {
    let server = Server::start(&["--ok-exit", "0,1", "--", "sh"]);
    for (script, code, stdout, stderr) in [
        (
            r"printf 'a.c:1:\tbad\n' >&2; exit 1",
            7,
            "",
            "a.c:1:\tbad\n",
        ),
        ("echo out; echo bad >&2; exit 1", 7, "out\n", "bad\n"),
        (
            "echo x >$A2A_OUTPUT_DIR/f; echo bad >&2; exit 1",
            7,
            "x\n",
            "bad\n",
        ),
        ("exit 1", 7, "", ""),
        ("echo OK >&2", 0, "", "OK\n"),
        ("echo out; echo noise >&2", 0, "out\n", ""),
    ] {
        let task = run(&server, &["send", "--json", script]);
        assert_eq!(task.code, code, "{task:?}");
        let task = task.json();
        for args in [
            &["send", "-q", script][..],
            &["send", "-q", "--stream", script],
            &["get", "-q", id(&task)],
            &["watch", "-q", id(&task)],
        ] {
            let run = run(&server, args);
            assert_eq!((run.code, run.text()), (code, stdout), "{args:?}: {run:?}");
            let rest = run.stderr.strip_prefix(stderr).expect(&run.stderr);
            let is_told = match code {
                0 => rest.is_empty(),
                _ => rest.starts_with("The agent exited with code 1.\n"),
            };
            assert!(is_told, "{args:?}: {run:?}");
        }
    }
}

#[test]
fn only_a_stream_shows_a_withdrawn_draft() {
    let server = player(&[]);
    let chunk = |id, text| json!({"type": "chunk", "id": id, "text": text});
    let lines = [
        whole("v", json!({"text": "APPROVE"})),
        chunk("log", "a"),
        whole("v", json!({"text": "REJECT"})),
        chunk("log", "b"),
    ];
    for args in [&["-q"][..], &["-q", "--stream=off"]] {
        let sent = play(&server, &lines, args);
        assert_eq!((sent.text(), &*sent.stderr), ("REJECT\nab", ""));
    }
    let streamed = play(&server, &lines, &["--stream"]);
    assert_eq!(streamed.text(), "APPROVE\na\nREJECT\nb");
    assert!(streamed.stderr.contains("v starts over"));
}

#[test]
fn a_lone_file_is_the_answer_and_other_files_are_a_warning() {
    let server = player(&[]);
    let sorted = whole("s", json!({"text": "a\nb\n", "filename": "sorted.txt"}));
    let image = whole("i", json!({"raw": "/wA=", "filename": "i.png"}));
    let note = whole("stderr", json!({"text": "note"}));
    let (sorted, image, note) = (|| sorted.clone(), || image.clone(), || note.clone());
    let done = || status("completed", "Done.");
    let parts = json!([image()["parts"][0], {"text": "caption"}]);
    let captioned = json!({"type": "artifact", "id": "c", "parts": parts});
    let attached = json!({"type": "status", "state": "completed", "parts": image()["parts"]});
    for (lines, stdout, unsaved) in [
        (vec![sorted()], &b"a\nb\n"[..], ""),
        (vec![image(), done()], b"\xff\0", ""),
        (vec![captioned.clone()], b"caption", "i.png"),
        (vec![attached], b"\xff\0", ""),
        (vec![sorted(), note()], b"note", "sorted.txt"),
        (
            vec![sorted(), image(), done()],
            b"Done.",
            "sorted.txt, i.png",
        ),
    ] {
        for args in [&["-q"][..], &["-q", "--stream"]] {
            let sent = play(&server, &lines, args);
            let warning = match unsaved {
                "" => String::new(),
                _ => format!("warning: not saved: {unsaved}; --save DIR keeps files\n"),
            };
            assert_eq!((&*sent.stdout, sent.stderr), (stdout, warning), "{lines:?}");
        }
    }
    play(&server, &[captioned], &["--save", "out"]);
    assert_eq!(fs::read(server.path("out/i.png")).unwrap(), b"\xff\0");
    assert_eq!(fs::read(server.path("out/c")).unwrap(), b"caption");
    let saved = play(&server, &[sorted()], &["-q", "--save", "out"]);
    assert_eq!((saved.text(), &*saved.stderr), ("", ""));
    assert_eq!(fs::read(server.path("out/sorted.txt")).unwrap(), b"a\nb\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_gets_a_stream_and_no_binary_file() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    use std::io::Read;
    let server = player(&[]);
    let draft = |text| whole("v", json!({"text": text}));
    let file = |raw| whole("f", json!({"raw": raw, "filename": "f"}));
    for (lines, shown, warns) in [
        (vec![draft("one"), draft("two")], "one\r\ntwo\r\n", false),
        (vec![file("aGk=")], "hi\r\n", false),
        (vec![file("/wA=")], "", true),
    ] {
        prepare(&server, &lines);
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut terminal = fs::File::from(openpt(flags).unwrap());
        unlockpt(&terminal).unwrap();
        let mut send = command(&server, &["send", "-q", "go"]);
        send.stdout(ioctl_tiocgptpeer(&terminal, flags).unwrap());
        let sent = finish(send.spawn().unwrap());
        drop(send);
        let mut screen = Vec::new();
        // A terminal ends with an error, once its other side is closed.
        let _ = terminal.read_to_end(&mut screen);
        assert_eq!(String::from_utf8_lossy(&screen), shown);
        assert_eq!(sent.stderr.contains("not saved: f"), warns, "{sent:?}");
    }
}

/// Reads stderr up to a progress note, which the agent gives after its partial result.
fn await_note(child: &mut Child) {
    let stderr = BufReader::with_capacity(1, child.stderr.as_mut().unwrap());
    assert!(stderr.lines().any(|line| line.unwrap() == "Halfway."));
}

#[test]
fn a_pipe_gets_the_partial_result_however_the_command_ends() {
    let server = player(&[]);
    let chunk = json!({"type": "chunk", "id": "a", "text": "so far"});
    prepare(&server, &[chunk, status("working", "Halfway.")]);
    fs::write(server.path("then"), "read -r turn; read -r cancel").unwrap();
    let start = |args: &[&str]| {
        let mut child = command(&server, args).spawn().unwrap();
        await_note(&mut child);
        child
    };
    let interrupt = |child: Child| {
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        finish(child)
    };
    let expect = |run: Run, code| assert_eq!((run.code, run.text()), (code, "so far"), "{run:?}");

    let sent = interrupt(start(&["send", "go"]));
    expect(run(&server, &["get", task_in(&sent)]), 4);
    expect(sent, 4);

    let sending = start(&["send", "go"]);
    let listed = run(&server, &["list", "--json", "--state", "working"]).json();
    let task = id(&listed["tasks"][0]);
    expect(interrupt(start(&["watch", task])), 6);
    assert_eq!(run(&server, &["cancel", task]).code, 0);
    expect(finish(sending), 4);

    // The server that comes back knows nothing of the task.
    let (sending, address) = (start(&["send", "go"]), server.address.clone());
    server.signal(Signal::KILL);
    drop(server);
    let _successor = Launch::new().env("A2AD_LISTEN", &address).start(&[]);
    expect(finish(sending), 6);
}

const FAMILY: &str = r#"
[agents.top]
command = ["sh", "-c", "eval \"$(cat)\""]
may-call = ["demo"]

[agents.demo]
"#;

#[test]
fn a_task_is_found_at_whichever_agent_has_it() {
    let launch = Launch::new().file("a.toml", FAMILY);
    let launch = launch.env("CLIENT", env!("CARGO_BIN_EXE_a2ad"));
    let server = launch.start(&["--config", "a.toml", "--inline-bytes", "1KiB"]);
    let long = "long ".repeat(1000);
    let script = format!(
        r#"set -e
        ask() {{ "$CLIENT" send --agent demo --detach ask; }}
        await() {{ while "$CLIENT" get -q "$1"; do sleep 0.02; done; }}
        task=$(ask); await "$task"
        "$CLIENT" send --task "$task" "{long}"; echo
        "$CLIENT" get "$task"; echo
        "$CLIENT" watch "$task"; echo
        "$CLIENT" send --refine "$task" "echo better"; echo
        "$CLIENT" cancel "$(ask)""#
    );
    let wanted = format!("{long}\n{long}\n{long}\nbetter\n");

    let in_a_turn = run(&server, &["send", &script]);
    assert!(
        in_a_turn.code == 0 && in_a_turn.text() == wanted,
        "{in_a_turn:?}"
    );
    let outside = std::process::Command::new("sh")
        .args(["-c", &script])
        .env("CLIENT", env!("CARGO_BIN_EXE_a2ad"))
        .env("A2AD_CLIENT_ADDR", &server.address)
        .output()
        .unwrap();
    assert!(
        outside.status.success() && outside.stdout == wanted.as_bytes(),
        "{outside:?}"
    );

    // An agent that is named is the only one to be asked, and a turn finds no task but its own children.
    let other = run(&server, &["send", "--agent", "demo", "hi"]);
    let other = task_in(&other);
    assert_eq!(run(&server, &["get", "--agent", "top", other]).code, 6);
    let script = format!(r#""$CLIENT" get {other}; echo $?"#);
    assert_eq!(run(&server, &["send", &script]).text(), "6\n");
}

#[test]
fn refine_starts_a_task_that_refers_to_the_earlier_one() {
    let server = Server::start(&[]);
    let first = run(&server, &["send", "--json", "draft"]).json();
    let second = run(&server, &["send", "--json", "--refine", id(&first), "more"]).json();
    assert_ne!(id(&second), id(&first));
    assert_eq!(second["contextId"], first["contextId"]);
    assert_eq!(
        second["history"][0]["referenceTaskIds"],
        json!([id(&first)])
    );
    assert_eq!(run(&server, &["send", "--refine", "unknown", "x"]).code, 6);
    let both = ["send", "--refine", id(&first), "--context", "c", "x"];
    assert_eq!(run(&server, &both).code, 2);
}

#[tokio::test]
async fn a_repeated_id_gives_the_same_task() {
    let server = Server::start(&["--", "sh", "-c", "echo ran >>runs; cat runs"]);
    let send = |id| run(&server, &["send", "--id", id, "go"]);
    let (first, repeat) = (send("x"), send("x"));
    assert_eq!((first.text(), repeat.text()), ("ran\n", "ran\n"));
    assert_eq!((repeat.code, task_in(&repeat)), (0, task_in(&first)));
    assert_eq!(send("y").text(), "ran\nran\n");
    server.logs(&["message repeated"]).await;
}

#[test]
fn data_and_urls_take_a_line_each_and_none_is_lost() {
    let data = json!({"long": "x".repeat(2000)});
    let parts =
        json!([{"text": "See"}, {"data": data}, {"text": "and"}, {"url": "https://example.com/a"}]);
    for options in [&[][..], &["--inline-bytes", "1KiB"]] {
        let server = player(options);
        let chunk = |part| json!({"type": "chunk", "id": "a", "parts": [part]});
        let chunks = Vec::from_iter(parts.as_array().unwrap().iter().map(chunk));
        let whole = [json!({"type": "artifact", "id": "a", "parts": parts})];
        for (lines, args) in [
            (&chunks[..], &["--stream"][..]),
            (&chunks, &[]),
            (&whole, &[]),
        ] {
            let wanted = format!("See\n{data}\nand\nhttps://example.com/a\n");
            assert_eq!(play(&server, lines, args).text(), wanted);
        }
        let answer = json!({"type": "status", "state": "completed", "parts": parts});
        let wanted = format!("See\nand\n{data}\nhttps://example.com/a");
        assert_eq!(play(&server, &[answer], &[]).text(), wanted);
    }
}

on_every_setup!(an_export_has_each_task_once_while_they_change);

async fn an_export_has_each_task_once_while_they_change(setup: Setup) {
    let server = Server::on(setup, &[]);
    let client = server.client();
    let mut tasks = Vec::new();
    for _ in 0..20 {
        tasks.push(id(&client.run("ask").await).to_owned());
    }
    // The first page does not fit in a pipe, so the export cannot get to the second before it is read.
    for _ in 0..110 {
        tasks.push(id(&client.run(&"x".repeat(2000)).await).to_owned());
    }
    let mut export = command(&server, &["export"]).spawn().unwrap();
    let mut lines = BufReader::new(export.stdout.take().unwrap()).lines();
    let first = lines.next();
    for task in &tasks[..15] {
        client.answer(task, "echo yes").await.unwrap();
        client.run("a newcomer").await;
    }
    let task_of =
        |line: String| id(&serde_json::from_str::<Value>(&line).unwrap()["task"]).to_owned();
    let mut exported = Vec::from_iter(first.into_iter().chain(lines).flatten().map(task_of));
    assert_eq!(finish(export).code, 0);
    exported.sort();
    tasks.sort();
    assert_eq!(exported, tasks);
}

#[tokio::test]
async fn a_list_of_many_pages_has_each_task_once_while_they_change() {
    let server = Server::start(&[]);
    let client = server.client();
    let mut tasks = Vec::new();
    for _ in 0..350 {
        tasks.push(id(&client.run("ask").await).to_owned());
    }
    let mut wanted = tasks.clone();
    wanted.sort();
    let mut oldest = tasks.iter().cycle();
    for _ in 0..3 {
        let list = command(&server, &["list", "--json", "--limit", "1000"]).spawn();
        let listing = std::thread::spawn(|| finish(list.unwrap()).json());
        while !listing.is_finished() {
            client.answer(oldest.next().unwrap(), "ask").await.unwrap();
        }
        let page = listing.join().unwrap();
        let mut listed = Vec::from_iter(page["tasks"].as_array().unwrap().iter().map(id));
        listed.sort();
        assert_eq!(listed, wanted);
    }
}
