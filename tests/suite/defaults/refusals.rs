//! A run gets what a shell would give it, or it fails and names the path. And it leaves other processes alone.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{caller, shared, stdout};
use crate::support::cli::check;
use crate::support::common::*;
use crate::support::shell::*;

fn as_ann(mut shell: Shell) -> Shell {
    shell.client = caller(&shell.server, "ann");
    shell
}

/// Runs `script` with no sandbox in the server's folder, and gives what it makes to that folder's owner.
fn prepare(launch: &Launch, script: &str) {
    let script = format!("{script}; chown -hR --reference=. .");
    let mut command = Command::new("sh");
    command.args(["-ec", &script]).current_dir(launch.path(""));
    assert!(command.status().unwrap().success());
}

fn project(launch: Launch) -> Launch {
    let script = "mkdir -p p/empty p/full; echo old >p/old; : >p/full/a; ln -s p/target link";
    prepare(&launch, script);
    shared(launch)
}

fn python(code: &str) -> String {
    format!("/usr/bin/python3 -c '{code}'")
}

fn assert_unhindered(task: &Value, script: &str) {
    assert_eq!((state(task), &*note(task)), ("COMPLETED", ""), "{script}");
}

#[tokio::test]
async fn each_kind_of_refused_write_fails_the_task_and_only_the_operator_gets_the_path() {
    let bind = python(r#"import socket; socket.socket(socket.AF_UNIX).bind("p/socket")"#);
    let truncate = python(r#"import os; os.truncate("p/old", 0)"#);
    for (launch, options) in [
        (Launch::new(), &[][..]),
        (Launch::unprivileged(), &[]),
        (Launch::unprivileged(), &["--memory-limit", "1GiB"]),
    ] {
        let shell = as_ann(Shell::text(project(launch), options));
        for (script, path) in [
            ("echo >p/new", "p/new"),
            ("echo >>p/old", "p/old"),
            ("cd p/full; mkdir ../folder", "p/folder"),
            ("rm p/old", "p/old"),
            ("rm -r p/full", "p/full/a"),
            ("rmdir p/empty", "p/empty"),
            ("mv p/old p/moved", "p/moved"),
            ("ln -s old p/soft", "p/soft"),
            ("ln p/old p/hard", "p/hard"),
            ("mkfifo p/fifo", "p/fifo"),
            (
                r#"ln -s "$PWD/link" "$TMPDIR/l"; echo >"$TMPDIR/l""#,
                "p/target",
            ),
            (&bind, "p/socket"),
            (&truncate, "p/old"),
        ] {
            let task = shell
                .run(&format!("({script}) 2>/dev/null; echo kept"))
                .await;
            assert_eq!(ending(&task), ("FAILED", "sandbox"), "{script}");
            assert_eq!(stdout(&task), "kept\n");
            assert!(!task["status"].to_string().contains(path), "{task}");
            assert!(note(&task).contains("log has the path"), "{task}");
            let (id, path) = (task["id"].as_str().unwrap(), shell.server.path(path));
            let words = [
                "WARN",
                id,
                path.to_str().unwrap(),
                "--copy-work-dir",
                "--allow-write",
            ];
            shell.server.logs(&words).await;
        }
        assert_eq!(shell.read("p/old"), "old\n");
        assert_unhindered(&shell.run("true").await, "the next turn");
    }
}

#[tokio::test]
async fn a_write_that_is_allowed_optional_or_impossible_anyway_is_no_refusal() {
    let launch = project(Launch::unprivileged());
    prepare(
        &launch,
        "mkdir open p/shut; chmod 555 p/shut; : >p/module.py",
    );
    let shell = as_ann(Shell::text(launch, &["--allow-write", "open"]));
    let memory_file = r#"import os; open("/proc/self/fd/%d" % os.memfd_create("m"), "w")"#;
    for script in [
        "echo Permission denied >&2",
        "echo >/dev/null; echo >/dev/stdout; echo >/dev/stderr; echo >/dev/fd/1",
        r#"cd "$TMPDIR"; mkdir -p a/b; echo >a/b/c; mv a/b/c "$A2A_OUTPUT_DIR"; rm -r a"#,
        "echo >open/a; mv open/a open/b; rm open/b",
        "mkdir p; mkdir -p p/full; rm -f p/missing; rmdir p/full; echo >p/none/a; echo >p",
        "echo >p/shut/a; echo >/etc/passwd; mkdir /usr/a; rm -f /etc/passwd",
        "mkdir p/.pytest_cache; echo 500 >/proc/self/oom_score_adj",
        &format!("cd p; {}", python("import module")),
        &python(memory_file),
    ] {
        assert_unhindered(&shell.run(&format!("{script}; true")).await, script);
    }
    assert!(!shell.server.log().contains("refused a write"));
}

#[tokio::test]
async fn git_reads_a_worktree_and_its_refused_add_names_the_lock() {
    let launch = Launch::new();
    let script = "git init -q main; cd main; echo a >a; git add a
        git -c user.name=a -c user.email=a@example.com commit -qm a; git worktree add -q ../tree; cd ..; touch tree/a";
    prepare(&launch, script);
    let options = ["--allow-write", "tree", "--show-stderr"];
    let shell = as_ann(Shell::text(shared(launch), &options));
    let reads = "git -C tree status && git -C tree diff";
    assert_unhindered(&shell.run(reads).await, reads);
    let task = shell.run("cd tree; echo b >status; git add status").await;
    assert_eq!(ending(&task), ("FAILED", "sandbox"));
    let lock = shell.server.path("main/.git/worktrees/tree/index.lock");
    assert!(
        note(&task).contains(&format!("refused a write to {lock:?}")),
        "{task}"
    );
    assert!(!note(&task).contains("log has the path"), "{task}");
    assert_eq!(task["status"]["message"]["metadata"]["a2ad.exitCode"], 128);
}

#[tokio::test]
async fn a_database_can_be_queried_and_a_refused_change_is_known() {
    let sql = |statement: &str| {
        python(&format!(
            r#"import sqlite3; c = sqlite3.connect("p/db"); c.execute("{statement}"); c.commit()"#
        ))
    };
    let launch = project(Launch::new());
    prepare(&launch, &sql("create table t (a)"));
    let shell = as_ann(Shell::text(launch, &[]));
    assert_unhindered(&shell.run(&sql("select * from t")).await, "a query");
    for end in ["2>/dev/null", "; true"] {
        let task = shell
            .run(&format!("{} {end}", sql("insert into t values (1)")))
            .await;
        assert_eq!(ending(&task), ("FAILED", "sandbox"), "{end}");
    }
}

#[tokio::test]
async fn a_jsonl_turn_fails_whatever_it_chose_unless_refusals_only_warn() {
    let shell = as_ann(Shell::jsonl(project(Launch::new()), &[]));
    for end in [
        "status completed said",
        "status input_required said",
        "exit 0",
    ] {
        let task = shell.run(&format!("echo >p/new; {end}")).await;
        assert_eq!(ending(&task), ("FAILED", "sandbox"), "{end}");
        assert_eq!(note(&task).contains("said"), end.contains("said"));
    }
    let warn = ["--on-refusal", "warn"];
    for (shell, end) in [
        (
            Shell::jsonl(project(Launch::new()), &warn),
            "status completed",
        ),
        (Shell::text(project(Launch::new()), &warn), "true"),
    ] {
        let task = as_ann(shell).run(&format!("echo >p/new; {end}")).await;
        assert_eq!(state(&task), "COMPLETED");
        assert_eq!(task["status"]["message"]["metadata"]["a2ad.warning"], true);
        assert!(note(&task).contains("refused") && !note(&task).contains("p/new"));
    }
}

#[tokio::test]
async fn a_workers_refusal_is_only_logged() {
    let shell = as_ann(Shell::workers_on(
        project(Launch::new()),
        &["--workers", "1"],
    ));
    assert_unhindered(
        &shell.run("echo >p/new; status completed").await,
        "a worker",
    );
    shell
        .server
        .logs(&["WARN", "refused a write", "p/new"])
        .await;
}

/// Commands that change the process `$p`.
const CHANGES: [&str; 5] = [
    "prlimit --pid $p --core=0:0",
    "renice -n 19 -p $p",
    "ionice -c 3 -p $p",
    "chrt --batch -p 0 $p",
    "taskset -p $(taskset -p $$ | sed 's/.* //') $p",
];

async fn assert_others_are_left_alone(shell: &Shell) {
    for target in [&shell.server.pid().to_string(), "$PPID"] {
        for change in CHANGES.into_iter().chain(["renice -n 19 -g $PPID"]) {
            let task = shell.run(&format!("p={target}; {change} 2>&1")).await;
            assert!(stdout(&task).contains("not permitted"), "{change}: {task}");
        }
    }
    let server = rustix::process::Pid::from_raw(shell.server.pid() as i32);
    let group = rustix::process::getpgid(server).unwrap().as_raw_pid();
    let join = format!("perl -e 'print setpgrp(0, {group}) ? q(joined) : q(refused)'");
    assert_eq!(stdout(&shell.run(&join).await), "refused");
    // A shell with job control does this for a pipeline.
    let join_own = "perl -e '$child = fork or sleep 120, exit; setpgrp($child, $child);
        print setpgrp(0, $child) ? q(joined) : q(refused); kill 9, $child'";
    assert_eq!(stdout(&shell.run(join_own).await), "joined");
    let join_leaderless = "perl -e '@children = map { fork or sleep 120, exit } 1, 2;
        setpgrp($_, $children[0]) for @children; kill 9, $children[0]; wait;
        print setpgrp(0, $children[0]) ? q(joined) : q(refused); kill 9, $children[1]'";
    assert_eq!(stdout(&shell.run(join_leaderless).await), "joined");
    let own = "ulimit -c 0 && nice ionice -c 3 true";
    assert_unhindered(&shell.run(own).await, own);
}

#[tokio::test]
async fn an_agent_sets_the_limits_and_the_priority_of_its_own_processes_alone() {
    let shell = as_ann(Shell::text(shared(Launch::unprivileged()), &[]));
    assert_others_are_left_alone(&shell).await;
    for change in CHANGES {
        let script = format!("sleep 120 >&- 2>&- & p=$!; {change}");
        assert_unhindered(&shell.run(&script).await, change);
    }
}

#[tokio::test]
async fn with_no_watcher_the_start_says_so_and_the_sandbox_holds() {
    // The kernel answers so if something around the server already has a listener.
    let shim = format!(
        r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        #include <sys/syscall.h>
        long syscall(long n, long a, long b, long c, long d, long e, long f) {{
            if (n == SYS_seccomp && b & {}) return errno = EBUSY, -1;
            return ((long (*)(long, ...)) dlsym(RTLD_NEXT, "syscall"))(n, a, b, c, d, e, f);
        }}"#,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
    );
    let launch = project(Launch::new()).file("shim.c", shim);
    let says_so = |launch: &Launch| {
        check(launch, &["--", "cat"])
            .text()
            .contains("cannot watch")
    };
    assert!(!says_so(&launch));
    prepare(&launch, "cc -shared -fPIC -o shim.so shim.c -ldl");
    let shim = launch.path("shim.so");
    let launch = launch.env("LD_PRELOAD", shim.to_str().unwrap());
    assert!(says_so(&launch));
    let shell = as_ann(Shell::text(launch, &[]));
    shell.server.logs(&["WARN", "cannot watch"]).await;
    for script in ["echo >p/new", "mktemp -p /dev/shm"] {
        assert_eq!(ending(&shell.run(script).await), ("FAILED", "exit"));
    }
    assert_others_are_left_alone(&shell).await;
}

#[tokio::test]
async fn the_end_of_a_turn_ends_its_daemons_and_the_next_turn_has_the_keeper_but_not_the_files() {
    let launch = shared(Launch::unprivileged());
    let shell = as_ann(Shell::text(launch, &["--context-dir", "contexts"]));
    let script = r#"echo hers >"$A2A_CONTEXT_DIR/a"; echo $PPID "$A2A_CONTEXT_DIR/a"
        setsid sh -c 'echo $$ >"$TMPDIR/pid"; exec sleep 120' >&- 2>&- &
        until [ -s "$TMPDIR/pid" ]; do sleep 0.02; done; cat "$TMPDIR/pid""#;
    let first = stdout(&shell.run(script).await);
    let [keeper, file, daemon] = Vec::from_iter(first.split_whitespace())[..] else {
        panic!("{first}")
    };
    assert!(!any_alive(daemon));
    let script = format!("echo $PPID; cat {file}; echo his >{file}");
    let second = caller(&shell.server, "bob").run(&script).await;
    assert_eq!(stdout(&second), format!("{keeper}\n"));
    assert_eq!(fs::read_to_string(file).unwrap(), "hers\n");
}

#[tokio::test]
async fn shared_memory_works_is_not_listed_or_changed_by_others_and_goes_with_its_turn() {
    let shell = as_ann(Shell::text(shared(Launch::unprivileged()), &[]));
    let pool = python("import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))");
    let task = shell.run(&pool).await;
    assert_unhindered(&task, &pool);
    assert_eq!(stdout(&task), "[1]\n");

    let name = format!("/dev/shm/{}", uuid::Uuid::new_v4());
    let script = format!(
        "echo hers >{name}.0; mv {name}.0 {name}; mkdir {name}.d; echo >{name}.d/a; cat {name}; await go"
    );
    let id = shell.submit(&script).await;
    assert_eq!(shell.produced(&id, "output").await, "hers\n");
    let bob = caller(&shell.server, "bob");
    for script in [
        "ls /dev/shm",
        "cat $n",
        "ls $n.d/",
        "echo his >$n",
        "rm $n",
        "mv $n $n.1",
        "ln $n $n.1",
        "rm $n.d/a",
    ] {
        let task = bob.run(&format!("n={name}; {script}")).await;
        assert_eq!(state(&task), "FAILED", "{script}");
    }
    assert_eq!(fs::read_to_string(&name).unwrap(), "hers\n");
    let real = fs::canonicalize(&name).unwrap();
    shell.client.cancel(&id).await.unwrap();
    for gone in [Path::new(&name), Path::new(&format!("{name}.d")), &real] {
        assert!(gone.symlink_metadata().is_err(), "{gone:?}");
    }

    let reads = python(&format!(
        r#"import _posixshmem as s, os, tempfile; n = "{}"; tempfile.TemporaryFile(dir="/dev/shm")
os.write(s.shm_open(n, os.O_CREAT | os.O_EXCL | os.O_RDWR), b"x"); print(os.read(s.shm_open(n, os.O_RDONLY), 1)); s.shm_unlink(n)"#,
        name.trim_start_matches("/dev/shm")
    ));
    assert_eq!(stdout(&shell.run(&reads).await), "b'x'\n");
}

#[tokio::test]
async fn a_keeper_notices_new_files_and_replaced_secrets_between_turns() {
    let elsewhere = tempfile::tempdir().unwrap();
    let launch = shared(Launch::new()).env("TMPDIR", elsewhere.path().to_str().unwrap());
    let shell = as_ann(Shell::text(launch.file("staged", super::TOKENS), &[]));
    let read = async || stdout(&shell.run("cat staged tokens new; echo end").await);
    for _ in 0..20 {
        assert_eq!(read().await, format!("{}end\n", super::TOKENS));
    }
    fs::rename(shell.server.path("staged"), shell.server.path("tokens")).unwrap();
    assert_eq!(read().await, "end\n");
    fs::write(shell.server.path("new"), "new ").unwrap();
    assert_eq!(read().await, "new end\n");
}

#[tokio::test]
async fn agents_cannot_take_the_last_of_the_servers_processes() {
    let shell = as_ann(Shell::text(shared(Launch::unprivileged()), &[]));
    let mut limit = Command::new("prlimit");
    limit.args([
        "--nproc=4000:4000",
        "--pid",
        &shell.server.pid().to_string(),
    ]);
    // Only the server's own user is sure to be let do that.
    let owner = shell.server.path("").metadata().unwrap();
    assert!(
        limit
            .uid(owner.uid())
            .gid(owner.gid())
            .status()
            .unwrap()
            .success()
    );
    let task = shell
        .run("prlimit --nproc --raw --noheadings -o SOFT,HARD")
        .await;
    assert_eq!(stdout(&task), "3488 3488\n");
}

#[tokio::test]
async fn an_agent_cannot_take_the_name_of_a_secret_in_shared_memory() {
    let tokens = tempfile::NamedTempFile::with_prefix_in("tokens", "/dev/shm").unwrap();
    fs::write(&tokens, super::TOKENS).unwrap();
    let tokens = tokens.path().to_str().unwrap();
    let shell = as_ann(Shell::text(Launch::new(), &["--tokens", tokens]));
    let script = format!("echo >{tokens}.new && echo taken; echo >{tokens}x && echo free");
    assert_eq!(stdout(&shell.run(&script).await), "free\n");
}

#[tokio::test]
async fn a_folder_with_more_entries_than_a_keeper_has_descriptors_can_be_read() {
    let script = r#"ulimit -Sn 256; exec "$0" "$@""#;
    let launch = Launch::started_by(&["sh", "-c", script, env!("CARGO_BIN_EXE_a2ad")]);
    prepare(&launch, "for n in $(seq 400); do echo >file$n; done");
    let shell = as_ann(Shell::text(shared(launch), &[]));
    for _ in 0..2 {
        assert_eq!(stdout(&shell.run("cat file* | wc -l").await), "400\n");
    }
}

#[tokio::test]
async fn the_log_does_not_suggest_opening_a_path_in_proc() {
    let shell = as_ann(Shell::text(shared(Launch::new()), &[]));
    let task = shell.run("echo >/proc/self/uid_map").await;
    assert_eq!(ending(&task), ("FAILED", "sandbox"));
    shell.server.logs(&["uid_map", "user namespace"]).await;
    assert!(!shell.server.log().contains("--allow-write"));
}
