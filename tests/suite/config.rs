//! Settings from flags, variables and files, and the commands `check` and `health`.

use std::fs;

use crate::support::common::*;
use rustix::process::Signal;

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Runs a command that ends by itself, in a new folder with these files.
fn run(args: &str, variables: &[(&str, &str)], files: &[(&str, &[u8])]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let output = a2ad()
        .args(args.split(' '))
        .envs(variables.to_vec())
        .current_dir(&folder)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran {
        code: output.status.code().unwrap(),
        stdout,
        stderr,
    }
}

#[track_caller]
fn assert_has(text: &str, wanted: &[&str]) {
    for words in wanted {
        assert!(text.contains(words), "{words:?} is not in:\n{text}");
    }
}

async fn card(server: &Server, prefix: &str) -> Value {
    let url = format!(
        "http://{}{prefix}/.well-known/agent-card.json",
        server.address
    );
    let response = Client::http()
        .build()
        .unwrap()
        .get(url)
        .send()
        .await
        .unwrap();
    serde_json::from_slice(&response.error_for_status().unwrap().bytes().await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "description = 'top'\n[agents.one]\ncommand = ['cat']\n";
    for (own, variable, flags, winner) in [
        ("", "", &[][..], "top"),
        ("description = 'own'", "", &[], "own"),
        ("description = 'own'", "variable", &[], "variable"),
        (
            "description = 'own'",
            "variable",
            &["--description", "flag"],
            "flag",
        ),
    ] {
        let launch = Launch::new()
            .file("a.toml", [file, own].concat())
            .env("A2AD_CONFIG", "a.toml");
        let server = launch.env("A2AD_DESCRIPTION", variable).start(flags);
        assert_eq!(card(&server, "").await["description"], winner);
    }
}

#[test]
fn check_in_full_prints_each_setting_with_its_source_and_the_cards() {
    let variables = [
        ("A2AD_RETAIN", "2h"),
        ("A2AD_COMMAND", r#"["wc", "-w"]"#),
        ("A2AD_PORT", "from Kubernetes"),
    ];
    let ran = run(
        "check --full --config a.toml --drain 1s",
        &variables,
        &[("a.toml", b"\nmax-tasks = 1_000")],
    );
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
    let sources = [
        "\"1s\"  # --drain",
        "\"2h\"  # A2AD_RETAIN",
        "1000  # a.toml:2",
        "\"5s\"  # default",
    ];
    assert_has(&ran.stdout, &sources);
    assert_has(
        &ran.stdout,
        &["[agents.wc]", r#"command = ["wc","-w"]"#, r#""name": "wc""#],
    );
}

#[tokio::test]
async fn several_agents_share_a_port_and_keep_their_tasks_apart() {
    // Paths and commands in a file start from that file's folder.
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        (
            "a.toml",
            "[agents.upper]\ncommand = ['sh', 'upper.sh']\ncard = 'card.json'\n[agents.echo]\ncommand = ['cat']",
        ),
        ("upper.sh", "tr a-z A-Z"),
        (
            "card.json",
            r#"{"name": "Shouter", "default_input_modes": ["text/plain"], "skills": [{"id": "shout"}]}"#,
        ),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let server = Server::start(&["--config", folder.path().join("a.toml").to_str().unwrap()]);
    let client = server.client();
    let send = async |tenant: &str| {
        client
            .send(json!({"tenant": tenant, "message": say("hi")["message"]}))
            .await
    };
    for (tenant, output, other) in [
        ("", "HI\n", "echo"),
        ("upper", "HI\n", "echo"),
        ("echo", "hi\n", "upper"),
    ] {
        let task = send(tenant).await.unwrap();
        assert_eq!(text(artifact(&task, "output")), output);
        assert_eq!(
            client
                .call("GetTask", json!({"tenant": tenant, "id": task["id"]}))
                .await
                .unwrap(),
            task
        );
        for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
            let refused = client
                .call(method, json!({"tenant": other, "id": task["id"]}))
                .await
                .unwrap_err();
            assert_eq!(refused.reason, "TASK_NOT_FOUND");
        }
    }
    assert_eq!(
        client
            .call("ListTasks", json!({"tenant": "echo"}))
            .await
            .unwrap()["totalSize"],
        1
    );
    assert_eq!(send("nobody").await.unwrap_err().field, "tenant");

    for (prefix, name, tenant) in [
        ("", "Shouter", "upper"),
        ("/upper", "Shouter", "upper"),
        ("/echo", "echo", "echo"),
    ] {
        let card = card(&server, prefix).await;
        assert_eq!(
            (&card["name"], &card["supportedInterfaces"][0]["tenant"]),
            (&json!(name), &json!(tenant))
        );
    }
    let card = card(&server, "").await;
    assert_eq!(
        (&card["defaultInputModes"], &card["skills"][0]["tags"]),
        (&json!(["text/plain"]), &json!(["shout"]))
    );
}

#[test]
fn every_fault_is_reported_at_once_with_its_place() {
    let file = "drain = 3\nlisen = 'x'\ntokens = 'tokens'\n[agents.one]\ncommand = 'wc -w'\ncancel_grace = '1s'\n\
        store = 'memory'\ncard = 'card.json'\n[agents.'two words']\ncommand = ['cat']\nworkers = 2\nname = oops\n";
    let files: [(_, &[u8]); 3] = [
        ("a.toml", file.as_bytes()),
        ("card.json", b"{\n\"skills\": [{\n\"descripton\": \"x\"}]}"),
        ("tokens", b"ann:fine\nhunter2"),
    ];
    let faults = [
        "a.toml:1: drain: cannot use \"3\"; use a time with its unit",
        "a.toml:2: lisen: unknown key; the nearest is `listen`",
        "a.toml:5: command: write the command as an array",
        "a.toml:6: cancel_grace: unknown key; the nearest is `cancel-grace`",
        "a.toml:7: store: this is the server's option",
        "a.toml:9: two words: an agent's name is",
        "a.toml:11: workers: this needs --mode jsonl",
        "a.toml:12: ",
        "card.json:3: skills.descripton: unknown key; the nearest is `description`",
        "tokens:2: write CALLER:TOKEN",
        "--max-tasks: cannot use \"0\"",
        "A2AD_MAX_TASK: unknown variable; did you mean A2AD_MAX_TASKS?",
    ];
    for command in ["check", "serve --listen 127.0.0.1:0"] {
        let ran = run(
            &format!("{command} --config a.toml --max-tasks 0"),
            &[("A2AD_MAX_TASK", "1")],
            &files,
        );
        assert_eq!((ran.code, &*ran.stdout), (2, ""));
        assert_has(&ran.stderr, &faults);
        assert_eq!(ran.stderr.lines().count(), faults.len(), "{}", ran.stderr);
    }
}

#[test]
fn a_setting_that_cannot_work_says_how_to_mend_it() {
    let files: [(_, &[u8]); 4] = [
        ("plain.sh", b"cat"),
        ("a.toml", b"[agents.one]\ncommand = ['wc -w']"),
        ("broken.json", b"{\n\"name\": }"),
        ("latin.json", b"{\"name\": \"caf\xe9\"}"),
    ];
    for (args, words) in [
        (
            "serve --listen 127.0.0.1:0 -- no-such-program",
            "cannot find the program \"no-such-program\"",
        ),
        ("check -- ./plain.sh", "chmod +x"),
        ("check -- plain.sh", "write ./plain.sh"),
        ("check --config a.toml", "give each word apart"),
        (
            "check --config a.toml -- cat",
            "either one command or named agents",
        ),
        ("check --config missing.toml", "cannot read missing.toml"),
        ("check --mode jsonl", "this is for a command"),
        ("check --ok-exit 0,256 -- cat", "cannot use \"256\""),
        ("check --card broken.json", "broken.json:2: malformed JSON"),
        ("check --card latin.json", "save it as UTF-8"),
        ("check --store sqlite:no/tasks.db", "does not exist"),
    ] {
        let ran = run(args, &[], &files);
        assert_eq!((ran.code, &*ran.stdout), (2, ""), "{args}");
        assert_has(&ran.stderr, &[words]);
    }
}

#[test]
fn check_prints_no_secret() {
    for (variable, value) in [
        ("A2AD_STORE", "postgres://ann:hunter2@127.0.0.1/db"),
        ("A2AD_STORE", "postgres://ann:a@b?hunter2@127.0.0.1/db"),
        ("A2AD_STORE", "postgres://127.0.0.1/db?password=a@hunter2"),
        ("A2AD_STORE", "postgres://ann:hunter2@127.0.0.1:port/db"),
        ("A2AD_STORE", "postgress://ann:hunter2@127.0.0.1/db"),
        ("A2AD_STORE", "host=127.0.0.1 password=hunter2"),
        ("A2AD_PUBLIC_URL", "https://ann:hunter2@127.0.0.1"),
        ("A2AD_TOKENS", "good"),
        ("A2AD_TOKENS", "bad"),
    ] {
        let files: [(_, &[u8]); 2] = [("good", b"ann:hunter2"), ("bad", b"ann hunter2")];
        let runs = ["check", "check --full"].map(|args| run(args, &[(variable, value)], &files));
        let printed = runs.map(|ran| ran.stdout + &ran.stderr).concat();
        assert!(
            printed.contains(variable) || printed.contains("bad:1"),
            "{printed}"
        );
        assert!(!printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let check = |save: &dyn Fn(&str) -> Vec<u8>| {
        let config =
            save("tokens = 'tokens'\n\n[agents.one]\ncommand = ['cat']\ncard = 'card.json'\n");
        let (card, tokens) = (
            save("{\n\"name\": \"Café\"\n}\n"),
            save("# callers\nann:a\nbob:b\n"),
        );
        let ran = run(
            "check --full --config a.toml",
            &[],
            &[
                ("a.toml", &config),
                ("card.json", &card),
                ("tokens", &tokens),
            ],
        );
        assert_eq!((ran.code, &*ran.stderr), (0, ""));
        ran.stdout
    };
    let clean = check(&|text| text.into());
    assert_has(&clean, &["Café"]);
    for (mark, line_end) in [("", "\r\n"), ("\u{feff}", "\n"), ("\u{feff}", "\r\n")] {
        let edit = |text: &str| format!("{mark}{}", text.replace('\n', line_end));
        assert_eq!(check(&|text| edit(text).into()), clean);
        // UTF-16 is known by its mark.
        for unit in [u16::to_le_bytes, u16::to_be_bytes]
            .iter()
            .filter(|_| !mark.is_empty())
        {
            assert_eq!(
                check(&|text| edit(text).encode_utf16().flat_map(unit).collect()),
                clean
            );
        }
    }
}

#[test]
fn utf_16_with_no_mark_is_refused_with_the_remedy() {
    let file: Vec<u8> = "name = 'a'"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let ran = run("check --config a.toml", &[], &[("a.toml", &file)]);
    assert_has(&ran.stderr, &["a.toml", "save it as UTF-8"]);
}

/// With `check`, which binds nothing.
#[test]
fn a_command_beyond_loopback_needs_authentication_or_consent() {
    for (args, is_allowed) in [
        ("0.0.0.0:0 -- cat", false),
        ("[::]:0 -- cat", false),
        ("0.0.0.0:0 --allow-anonymous=false -- cat", false),
        ("0.0.0.0:0 --allow-anonymous -- cat", true),
        ("0.0.0.0:0 --tokens tokens -- cat", true),
        ("0.0.0.0:0", true),
        ("[::1]:0 -- cat", true),
    ] {
        let ran = run(
            &format!("check --listen {args}"),
            &[],
            &[("tokens", b"ann:a")],
        );
        assert_eq!(
            (ran.code == 0, ran.stderr.contains("--allow-anonymous")),
            (is_allowed, !is_allowed),
            "{args}"
        );
    }
}

#[tokio::test]
async fn health_is_0_only_while_the_server_takes_work() {
    let server = Server::start(&["--drain", "10m"]);
    let (address, client) = (&*server.address, server.client());
    let by_flag = || run(&format!("health --addr {address}"), &[], &[]);
    let file = format!("listen = '{address}'");
    for ran in [
        by_flag(),
        run("health", &[("A2AD_LISTEN", address)], &[]),
        run(
            "health",
            &[("A2AD_CONFIG", "a.toml")],
            &[("a.toml", file.as_bytes())],
        ),
    ] {
        assert_eq!((ran.code, &*ran.stdout), (0, "SERVING\n"), "{}", ran.stderr);
    }

    let held = client.submit(say("hold")).await.unwrap();
    client.wait_for(&held, "WORKING").await;
    server.signal(Signal::TERM);
    let draining = eventually("health fails", async || {
        Some(by_flag()).filter(|ran| ran.code != 0)
    })
    .await;
    assert_eq!(draining.code, 1);
    assert_has(&draining.stderr, &["NOT_SERVING"]);
    client.cancel(&held).await.unwrap();
}

#[test]
fn health_names_the_cause_once() {
    let address = Server::start(&[]).address.clone();
    let ran = run(&format!("health --addr {address}"), &[], &[]);
    assert_has(&ran.stderr, &["cannot be reached: Connection refused"]);
}

#[test]
fn check_writes_days_as_words() {
    assert_has(&run("check", &[], &[]).stdout, &["kept for up to 1 day"]);
}

#[test]
fn health_fails_on_a_port_that_does_not_answer() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ran = run(
        &format!("health --addr {}", silent.local_addr().unwrap()),
        &[],
        &[],
    );
    assert_eq!(ran.code, 1);
    assert_has(&ran.stderr, &["did not answer"]);
}

#[test]
fn a_time_or_size_too_large_to_count_is_a_fault() {
    let times = [
        "--drain",
        "--retain",
        "--task-timeout",
        "--dedupe",
        "--cancel-grace",
    ];
    let times = times.map(|flag| (flag, "18446744073709551615s 1000ms"));
    let sizes = [
        "99999999999999999999999",
        "18446744073709551615EiB",
        "1e400",
    ];
    for (flag, value) in times
        .into_iter()
        .chain(sizes.map(|size| ("--max-task-bytes", size)))
    {
        let output = a2ad().args(["check", flag, value]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{error}");
        assert!(
            error.starts_with(&format!("error: {flag}: cannot use")),
            "{error}"
        );
    }
}
