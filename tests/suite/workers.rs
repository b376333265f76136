//! `jsonl` mode with long-lived processes.

use std::time::{Duration, Instant};

use crate::support::common::*;
use crate::support::shell::*;
use rustix::process::Signal;

/// Runs a turn to its end, and gives the id of the process that took it.
async fn served_by(shell: &Shell) -> String {
    let task = shell.run("status completed $$").await;
    assert_eq!(state(&task), "COMPLETED", "{task}");
    note(&task)
}

/// Starts a turn that stays open, and gives the ids of its task and its process.
async fn hold(shell: &Shell, script: &str) -> (String, String) {
    let id = shell.submit(&format!("chunk pid $$; {script}")).await;
    let pid = shell.produced(&id, "pid").await;
    (id, pid)
}

const FINISH_LATER: &str = "{ await go; status completed; } &";

#[tokio::test]
async fn a_worker_starts_on_demand_and_serves_turn_after_turn() {
    let shell = Shell::workers(&["--workers", "3"]);
    assert!(!shell.server.log().contains("worker started"));
    let pid = served_by(&shell).await;
    let asked = shell
        .run(r#"say '"type":"status","state":"input_required","memo":7'"#)
        .await;
    let task = shell
        .client
        .send(shell.follow_up(id(&asked), "show turn; status completed $$"))
        .await
        .unwrap();
    assert_eq!(
        (
            note(&task),
            &artifact(&task, "turn")["parts"][0]["data"]["memo"]
        ),
        (pid.clone(), &json!(7))
    );

    let (held, _) = hold(&shell, "").await;
    assert_eq!(
        ending(&shell.client.cancel(&held).await.unwrap()),
        ("CANCELED", "client")
    );
    assert_eq!(served_by(&shell).await, pid);
    assert_eq!(shell.read("started"), format!("{pid}\n"));
}

#[tokio::test]
async fn n_workers_take_m_turns_each_and_the_rest_wait() {
    let shell = Shell::workers(&["--workers", "2", "--worker-concurrency", "3"]);
    let mut turns = Vec::new();
    for _ in 0..6 {
        turns.push(hold(&shell, r#"{ await go; status completed "$id"; } &"#).await);
    }
    let started = shell.read("started");
    let load = |pid| turns.iter().filter(|(_, other)| other == pid).count();
    assert_eq!(started.lines().map(load).collect::<Vec<_>>(), [3, 3]);

    let queued = shell.submit("status completed").await;
    assert_eq!(
        state(&shell.client.get(&queued).await.unwrap()),
        "SUBMITTED"
    );
    shell.release("go");
    for (id, _) in &turns {
        assert_eq!(note(&shell.client.wait_for(id, "COMPLETED").await), *id);
    }
    shell.client.wait_for(&queued, "COMPLETED").await;
    assert_eq!(shell.read("started"), started);
}

#[tokio::test]
async fn turns_that_waited_for_dead_workers_get_new_ones() {
    let shell = Shell::workers(&["--workers", "1", "--max-running", "9"]);
    let submit = async |script: &str| {
        let mut request = shell.request(script);
        request["message"]["contextId"] = "c".into();
        let id = shell.client.submit(request).await.unwrap();
        shell.client.wait_for(&id, "WORKING").await;
        id
    };
    submit("echo >first; await one; exit 1").await;
    shell.written("first").await;
    // One of these gets the second worker, and the other waits on.
    for _ in 0..2 {
        submit("echo >second; await two; exit 1").await;
    }
    shell.release("one");
    shell.written("second").await;
    let last = submit("status completed").await;
    shell.release("two");
    shell.client.wait_for(&last, "COMPLETED").await;
}

#[tokio::test]
async fn only_an_idle_worker_is_stopped() {
    let shell = Shell::workers(
        &[
            &["--workers", "2", "--worker-idle", "50ms"][..],
            &LONG_GRACE,
        ]
        .concat(),
    );
    let (held, busy) = hold(&shell, FINISH_LATER).await;
    let idle = served_by(&shell).await;
    all_gone(&idle).await;
    assert_eq!(shell.read("stdin-closed"), format!("{idle}\n"));
    shell.release("go");
    shell.client.wait_for(&held, "COMPLETED").await;
    all_gone(&busy).await;
    assert!(![idle, busy].contains(&served_by(&shell).await));
}

#[tokio::test]
async fn a_death_fails_only_that_workers_turns() {
    let shell = Shell::workers(&["--workers", "2", "--worker-concurrency", "2"]);
    let turns = [
        hold(&shell, FINISH_LATER).await,
        hold(&shell, FINISH_LATER).await,
    ];
    let killer = shell
        .run(r#"chunk pid $$; printf '{"taskId":"%s",' "$id"; echo out of memory >&2; exit 3"#)
        .await;
    let dead = text(artifact(&killer, "pid"));
    let (lost, spared) = if turns[0].1 == dead {
        (&turns[0], &turns[1])
    } else {
        (&turns[1], &turns[0])
    };
    for task in [killer, shell.client.wait_for(&lost.0, "FAILED").await] {
        assert_eq!(
            (reason(&task), &*note(&task)),
            ("exit", "The agent exited with code 3.\nout of memory")
        );
        assert_eq!(partial(&task), ["pid"]);
    }
    shell.release("go");
    shell.client.wait_for(&spared.0, "COMPLETED").await;
}

#[tokio::test]
async fn a_worker_that_keeps_dying_is_replaced_with_backoff() {
    let shell = Shell::workers(&["--workers", "1"]);
    let start = Instant::now();
    for script in ["exit 0", "kill -9 $$", "exec sleep 600 >&-"] {
        assert_eq!(state(&shell.run(script).await), "FAILED", "{script}");
    }
    served_by(&shell).await;
    assert!(
        start.elapsed() >= Duration::from_millis(100 + 200 + 400),
        "the pauses were skipped"
    );
    assert_eq!(shell.read("started").lines().count(), 4);
}

#[tokio::test]
async fn a_worker_that_stops_reading_stalls_nothing_else() {
    let shell = Shell::workers(&[
        "--workers",
        "2",
        "--worker-concurrency",
        "2",
        "--cancel-grace",
        "200ms",
    ]);
    let (first, stuck) = hold(&shell, "dd bs=1 count=1 >&2; echo >fed; exec sleep 600").await;
    let (other, healthy) = hold(&shell, FINISH_LATER).await;
    // Far more than a pipe holds. Of two equally busy workers, the older gets it.
    let large = shell
        .client
        .submit(say(&"x".repeat(1 << 20)))
        .await
        .unwrap();
    shell.written("fed").await;
    shell.release("go");
    shell.client.wait_for(&other, "COMPLETED").await;
    assert_eq!(served_by(&shell).await, healthy);

    for id in [large, first] {
        assert_eq!(state(&shell.client.cancel(&id).await.unwrap()), "CANCELED");
    }
    all_gone(&stuck).await;
}

#[tokio::test]
async fn a_worker_that_closed_its_stdin_leaves_no_turn_waiting() {
    let shell = Shell::workers(&["--workers", "1"]);
    let pid = note(
        &shell
            .run("exec <&-; status completed $$; exec sleep 600")
            .await,
    );
    let task = shell.run("status completed").await;
    assert!(
        ending(&task) == ("FAILED", "protocol") && note(&task).contains("closed its stdin"),
        "{task}"
    );
    assert!(!any_alive(&pid));
    assert_ne!(served_by(&shell).await, pid);
}

#[tokio::test]
async fn a_worker_that_ignores_a_cancel_finishes_its_other_turn_and_is_killed() {
    let shell = Shell::workers(&[
        "--workers",
        "1",
        "--worker-concurrency",
        "2",
        "--cancel-grace",
        "200ms",
    ]);
    let (other, pid) = hold(&shell, FINISH_LATER).await;
    let (deaf, _) = hold(
        &shell,
        "deaf=1; while :; do chunk log x; sleep 0.02; done &",
    )
    .await;
    let canceled = shell.client.cancel(&deaf).await.unwrap();
    assert_eq!(ending(&canceled), ("CANCELED", "client"));
    assert_ne!(served_by(&shell).await, pid);
    assert!(any_alive(&pid));

    shell.release("go");
    shell.client.wait_for(&other, "COMPLETED").await;
    all_gone(&pid).await;
    assert_eq!(shell.client.get(&deaf).await.unwrap(), canceled);
}

#[tokio::test]
async fn a_bad_line_fails_only_its_own_task() {
    let size = [
        "--workers",
        "1",
        "--worker-concurrency",
        "20",
        "--max-task-bytes",
        "64KiB",
    ];
    let shell = Shell::workers(&[&size[..], &LONG_GRACE].concat());
    let unnamed = shell.run("named= status working").await;
    assert!(
        reason(&unnamed) == "protocol" && note(&unnamed).contains("needs `taskId`"),
        "{unnamed}"
    );

    let (other, pid) = hold(&shell, &format!("named=1; {FINISH_LATER}")).await;
    for (script, expected, words) in [
        ("status finished", ("FAILED", "protocol"), "`finished`"),
        (
            r#"echo "{\"taskId\":\"$id\", oops""#,
            ("FAILED", "protocol"),
            "malformed JSON",
        ),
        (
            &format!("chunk log {}", "x".repeat(100_000)),
            ("FAILED", "limit"),
            "--max-task-bytes",
        ),
        (
            "echo stray words; status completed fine; status working; chunk late x",
            ("COMPLETED", ""),
            "fine",
        ),
    ] {
        let task = shell.run(script).await;
        assert_eq!((ending(&task), artifact_ids(&task)), (expected, vec![]));
        assert!(note(&task).contains(words), "{task}");
    }
    assert_eq!(served_by(&shell).await, pid);
    shell.server.logs(&["stray words"]).await;
    shell.release("go");
    shell.client.wait_for(&other, "COMPLETED").await;
}

#[tokio::test]
async fn no_worker_outlives_the_server() {
    let mut shell = Shell::workers(&["--workers", "2", "--cancel-grace", "200ms"]);
    let (held, busy) = hold(&shell, "deaf=1").await;
    let idle = note(&shell.run(r#"sleep 600 & status completed "$$ $!""#).await);
    let events = shell.client.subscribe(&held).await.unwrap();
    shell.server.signal(Signal::TERM);
    assert_eq!(
        ending(&events.rest().await.last().unwrap()["statusUpdate"]),
        ("FAILED", "shutdown")
    );
    assert!(shell.server.exited().await.success());
    all_gone(&format!("{busy} {idle}")).await;
}
