//! What an agent's processes can reach, and what is left of them afterwards. The server never runs as root here.
#![cfg(target_os = "linux")]

use std::fs;

use crate::support::common::*;
use crate::support::shell::*;
use rustix::process::{Pid, Signal, kill_process};

/// Starts five processes that leave the group, and notes them in the file `$1`. Each ends by itself in two minutes.
const ESCAPES: &str = r#"
    note='echo $$ >>"$0"; exec sleep 120'
    : >"$1"
    setsid sh -c "$note" "$1" &
    (setsid sh -c "$note" "$1" &)
    (env -i setsid /bin/sh -c "trap '' TERM; $note" "$1" &)
    timeout 120 sh -c "$note" "$1" &
    setsid sh -c '(setsid sh -c "$0" "$1" &)' "$note" "$1" &
    until [ "$(wc -l <"$1")" = 5 ]; do sleep 0.02; done
    echo >"$1.ready"
"#;

fn unprivileged() -> Launch {
    Launch::unprivileged().file("escapes.sh", ESCAPES)
}

fn escape(name: &str) -> String {
    format!("sh escapes.sh {name} <&- >/dev/null 2>&1")
}

async fn escaped(shell: &Shell, name: &str) -> String {
    shell.written(&format!("{name}.ready")).await;
    shell.read(name)
}

fn all_alive(pids: &str) -> bool {
    pids.lines().filter(|pid| any_alive(pid)).count() == 5
}

fn signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
}

fn task_folders(server: &Server) -> usize {
    let names = fs::read_dir(server.path("")).unwrap().flatten();
    names
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("a2ad-"))
        .count()
}

async fn output(shell: &Shell, script: &str) -> String {
    text(artifact(&shell.run(script).await, "output"))
}

#[tokio::test]
async fn a_cancel_ends_the_whole_tree_and_no_other_tasks() {
    for (shell, wait) in [
        (Shell::text(unprivileged(), &[]), "await never"),
        // This one exits by itself, as soon as it is told.
        (
            Shell::jsonl(unprivileged(), &[]),
            "read -r line; status canceled",
        ),
    ] {
        let first = shell.submit(&format!("{}; {wait}", escape("a"))).await;
        let second = shell.submit(&format!("{}; {wait}", escape("b"))).await;
        let (firsts, seconds) = (escaped(&shell, "a").await, escaped(&shell, "b").await);
        assert!(all_alive(&firsts));
        shell.client.cancel(&first).await.unwrap();
        if wait != "await never" {
            // A `jsonl` agent's own ending does not wait long for its process.
            all_gone(&firsts).await;
        }
        assert!(!any_alive(&firsts) && all_alive(&seconds));
        shell.client.cancel(&second).await.unwrap();
        all_gone(&seconds).await;
    }
}

#[tokio::test]
async fn a_child_in_another_session_gets_the_grace_too() {
    let child = "trap 'echo saved; exit' TERM; echo >ready; while :; do sleep 0.02; done";
    let shell = Shell::text(unprivileged().file("child.sh", child), &LONG_GRACE);
    let id = shell.submit("(setsid sh child.sh &); await never").await;
    shell.written("ready").await;
    let task = shell.client.cancel(&id).await.unwrap();
    assert_eq!(text(artifact(&task, "output")), "saved\n");
}

#[tokio::test]
async fn a_daemon_outlives_an_ending_that_its_agent_chose_and_later_cancels() {
    for (shell, end) in [
        (Shell::text(unprivileged(), &[]), "exit 1"),
        (
            Shell::jsonl(unprivileged(), &["--cancel-grace", "100ms"]),
            "status completed; await never",
        ),
    ] {
        let script = format!("echo $$ >agent; {}; {end}", escape("daemons"));
        shell.run(&script).await;
        all_gone(&shell.read("agent")).await;
        let id = shell.submit("echo >started; await never").await;
        shell.written("started").await;
        shell.client.cancel(&id).await.unwrap();
        let daemons = shell.read("daemons");
        assert!(all_alive(&daemons));
        daemons.lines().for_each(|pid| signal(pid, Signal::KILL));
    }
}

#[tokio::test]
async fn agents_end_with_a_killed_server_and_the_next_start_removes_their_folders() {
    let worker = Shell::workers(&["--workers", "1"]);
    fs::write(worker.server.path("escapes.sh"), ESCAPES).unwrap();
    for (shell, folders) in [(Shell::text(unprivileged(), &[]), 1), (worker, 0)] {
        let script = format!("echo $$ >agent; {}; sleep 120", escape("pids"));
        shell.submit(&script).await;
        let pids = escaped(&shell, "pids").await + &shell.read("agent");
        let start_another = || {
            let folder = shell.server.path("");
            let launch = unprivileged().env("TMPDIR", folder.to_str().unwrap());
            launch.start(&[]);
        };
        start_another();
        assert_eq!(task_folders(&shell.server), folders, "these are in use");
        shell.server.signal(Signal::KILL);
        all_gone(&pids).await;
        start_another();
        assert_eq!(task_folders(&shell.server), 0);
    }
}

#[tokio::test]
async fn a_keeper_that_is_killed_costs_at_most_its_own_task() {
    let shell = Shell::text(unprivileged(), &[]);
    let task = shell.run("echo $$ >agent; kill -9 $PPID; sleep 120").await;
    assert_eq!(ending(&task), ("FAILED", "crash"));
    all_gone(&shell.read("agent")).await;

    let idle = output(&shell, "echo $PPID").await;
    signal(&idle, Signal::KILL);
    all_gone(&idle).await;
    assert_eq!(output(&shell, "echo fine").await, "fine\n");
}

#[tokio::test]
async fn sigterm_to_the_server_and_its_agents_is_a_shutdown() {
    for (stops_server, reason) in [(true, "shutdown"), (false, "crash")] {
        let shell = Shell::text(unprivileged(), &["--drain", "10m"]);
        let events = shell.stream("echo $PPID $$ >pids; exec sleep 120").await;
        let pids = shell.written("pids").await;
        if stops_server {
            shell.server.signal(Signal::TERM);
        }
        pids.split(' ').for_each(|pid| signal(pid, Signal::TERM));
        let events = events.rest().await;
        let last = &events.last().unwrap()["statusUpdate"];
        assert_eq!(ending(last), ("FAILED", reason));
    }
}

#[tokio::test]
async fn an_agent_has_no_controlling_terminal() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&terminal).unwrap();
    let name = ptsname(&terminal, Vec::new()).unwrap();
    // The server starts only if the terminal has become its own.
    let script = format!(r#"exec 3<>{name:?} 4</dev/tty; exec "$0" "$@""#);
    let launch = Launch::started_by(&["setsid", "sh", "-c", &script, env!("CARGO_BIN_EXE_a2ad")]);
    let shell = Shell::text(launch, &[]);
    assert_eq!(ending(&shell.run("cat /dev/tty").await), ("FAILED", "exit"));
    assert_shares_only_the_session(&shell).await;
}

/// A session for each agent would be a share of the CPU for each. The server's group gets the terminal's signals.
async fn assert_shares_only_the_session(shell: &Shell) {
    let server = shell.server.pid();
    let script = format!("for pid in {server} $PPID $$; do cut -d' ' -f5,6 /proc/$pid/stat; done");
    let ids = output(shell, &script).await;
    let ids = Vec::from_iter(ids.lines().filter_map(|line| line.split_once(' ')));
    let [server, keeper, agent] = ids[..] else {
        panic!("{ids:?}")
    };
    assert_eq!([keeper.1, agent.1], [server.1; 2]);
    assert!(server.0 != keeper.0 && keeper.0 != agent.0 && agent.0 != server.0);
}

#[tokio::test]
async fn an_agent_stays_in_the_session_of_a_server_with_no_terminal() {
    let launch = Launch::started_by(&["setsid", env!("CARGO_BIN_EXE_a2ad")]);
    assert_shares_only_the_session(&Shell::text(launch, &[])).await;
}

#[tokio::test]
async fn the_file_limit_is_raised_for_the_server_and_leaves_room_for_agents() {
    let script = r#"ulimit -Sn 40; ulimit -Hn 400; exec "$0" "$@""#;
    let launch = Launch::started_by(&["sh", "-c", script, env!("CARGO_BIN_EXE_a2ad")]);
    let shell = Shell::text(launch, &["--max-running", "12"]);
    assert_eq!(output(&shell, "ulimit -Sn").await, "40\n");

    let connect = |_| std::net::TcpStream::connect(&shell.server.address).unwrap();
    let _crowd: Vec<_> = (0..420).map(connect).collect();
    let together = r#"echo >>started; until [ "$(wc -l <started)" = 12 ]; do sleep 0.1; done"#;
    for task in futures_util::future::join_all((0..12).map(|_| shell.run(together))).await {
        assert_eq!(state(&task), "COMPLETED", "{task}");
    }
}

#[tokio::test]
async fn the_servers_environment_cannot_be_read_through_proc() {
    let shell = Shell::text(unprivileged().env("A2AD_DESCRIPTION", "hush"), &[]);
    let server = shell.server.pid();
    let script = format!("cat /proc/{server}/environ /proc/$PPID/environ /proc/$$/environ");
    let task = shell.run(&script).await;
    let seen = text(artifact(&task, "output"));
    assert!(seen.contains("A2A_TASK_ID") && !seen.contains("hush"));
    assert!(note(&task).contains("Permission denied"), "{task}");
}

#[tokio::test]
async fn the_memory_limit_holds_for_every_process_and_cannot_be_raised() {
    let shell = Shell::text(unprivileged(), &["--memory-limit", "32MiB"]);
    for (buffer, expected) in [("8M", "COMPLETED"), ("64M", "FAILED")] {
        let script =
            format!("ulimit -d unlimited; dd if=/dev/zero of=/dev/null count=1 bs={buffer}");
        assert_eq!(state(&shell.run(&script).await), expected);
    }
}

fn check(launch: &Launch, options: &[&str]) -> (bool, String) {
    let mut command = a2ad();
    command.current_dir(launch.path("")).arg("check");
    // It lies beside the server's folder, and is never so crowded that the tasks' folders leave it.
    let temporary = tempfile::tempdir().unwrap();
    command.env("TMPDIR", temporary.path());
    let result = command.args(options).args(["--", "cat"]).output().unwrap();
    let errors = String::from_utf8(result.stderr).unwrap();
    (result.status.success(), errors)
}

#[tokio::test]
#[cfg(feature = "sqlite")]
#[ignore = "needs Landlock, of Linux 6.12 or later; see .ci/run"]
async fn a_sandboxed_agent_reaches_only_what_is_its_own() {
    let launch = unprivileged()
        .file("tokens", "ann:secret")
        .file("manual", "")
        .file("diary", "")
        .env("SERVERS", "hush");
    let diary = launch.path("diary");
    fs::set_permissions(diary, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    let options = "--sandbox --tokens tokens --store sqlite:tasks.db --context-dir contexts \
        --allow-read manual --allow-write diary --env GIVEN=yes";
    let mut shell = Shell::text(launch, &Vec::from_iter(options.split(' ')));
    shell.client = shell.server.client().with_token("secret");

    let neighbour = r#"echo >"$A2A_OUTPUT_DIR/file"; echo $$ $A2A_OUTPUT_DIR $A2A_CONTEXT_DIR $TMPDIR; sleep 120"#;
    let id = shell.submit(neighbour).await;
    let neighbour = shell.produced(&id, "output").await;
    let [pid, its_output, its_context, its_tmp] = Vec::from_iter(neighbour.split_whitespace())[..]
    else {
        panic!("{neighbour}")
    };
    let server = shell.server.pid();
    for allowed in [
        r#"for folder in "$A2A_INPUT_DIR" "$A2A_OUTPUT_DIR" "$A2A_CONTEXT_DIR" "$HOME"; do : >"$folder/a"; done"#,
        r#"mv "$(mktemp)" "$A2A_OUTPUT_DIR"; echo >/dev/null; echo >/dev/stderr"#,
        "cat manual /etc/passwd; echo >>diary",
        r#"[ "$GIVEN" = yes ] && [ -z "$SERVERS" ]"#,
        "sleep 120 & kill $!",
    ] {
        let task = shell.run(allowed).await;
        assert_eq!(state(&task), "COMPLETED", "{allowed}: {task}");
    }
    for denied in [
        "cat tokens".to_owned(),
        "cat tasks.db".to_owned(),
        r#"ln tokens "$A2A_OUTPUT_DIR""#.to_owned(),
        "echo >>manual".to_owned(),
        ": >new".to_owned(),
        format!("cat /proc/{server}/environ"),
        format!("cat /proc/{pid}/environ"),
        format!("cat {its_output}/file"),
        format!("ls {its_context}"),
        format!("ls {its_tmp}"),
        format!("kill -0 {server}"),
        format!("kill -0 {pid}"),
        "kill -0 $PPID".to_owned(),
    ] {
        let task = shell.run(&denied).await;
        let reason = if denied == ": >new" {
            "sandbox"
        } else {
            "exit"
        };
        assert_eq!(ending(&task), ("FAILED", reason), "{denied}");
        assert!(!note(&task).contains("No such"), "{denied}: {task}");
    }
    shell.client.cancel(&id).await.unwrap();
    assert!(!std::path::Path::new(its_output).parent().unwrap().exists());
}

#[test]
fn a_sandbox_that_would_expose_a_secret_is_refused() {
    let launch = Launch::new().file("tokens", "ann:secret");
    let password = "--store postgres://ann:hush@127.0.0.1:1/tasks";
    for (options, words) in [
        ("--tokens tokens --allow-read .", "the file of --tokens"),
        ("--store sqlite:new.db --allow-write .", "the store"),
        (
            "--context-dir a/b --allow-read .",
            "other contexts' folders",
        ),
        ("--allow-read ..", "the other tasks' folders"),
        (password, "give it in A2AD_STORE"),
        ("--allow-read nowhere", "a folder that exists"),
    ] {
        let options = Vec::from_iter(options.split(' ').chain(["--sandbox"]));
        let (passed, errors) = check(&launch, &options);
        assert!(!passed && errors.contains(words), "{options:?}: {errors}");
        assert!(!errors.contains("hush"));
    }
    let (_, errors) = check(&launch, &["--allow-read", "."]);
    assert!(errors.contains("needs --sandbox"), "{errors}");
}
