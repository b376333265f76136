//! `--worker-scope caller`.

use std::path::Path;

use crate::defaults::{caller, in_context, shared};
use crate::support::cli;
use crate::support::common::*;
use crate::support::shell::Shell;

/// The shared worker notes its starts beside its script, which the sandbox would refuse.
fn start(launch: Launch, options: &str) -> Shell {
    let launch = launch.file("started", "").file("stdin-closed", "");
    let options = format!("--worker-scope caller --allow-write started,stdin-closed {options}");
    Shell::workers_on(launch, &Vec::from_iter(options.split(' ')))
}

/// A sandboxed worker cannot read a file that is put beside the tokens after its start.
fn with_scripts(scripts: &[(&str, &str)]) -> Launch {
    let add = |launch: Launch, (name, script): &(&str, &str)| launch.file(name, script);
    scripts.iter().fold(Launch::new(), add)
}

fn request(script: &str, context: &str) -> Value {
    let mut request = in_context(say("go"), context);
    request["metadata"] = json!({"script": script});
    request
}

async fn answer(client: &Client, script: &str, context: &str) -> String {
    let task = client.send(request(script, context)).await.unwrap();
    assert_eq!(state(&task), "COMPLETED", "{task}");
    text(&task["status"]["message"])
}

const PID: (&str, &str) = ("pid", "status completed $$");

#[tokio::test]
async fn a_worker_has_one_callers_memory_home_and_folders() {
    let keep = r#"field contextDir; memory=M; printf H >~/kept; printf C >"$value/kept"; status completed "$value""#;
    let look = r#"status completed "$A2A_CALLER $memory$(cat ~/kept "$(cat known)/kept")""#;
    let launch = with_scripts(&[("keep", keep), ("look", look), ("known", "")]);
    let shell = start(shared(launch), "--workers 1 --context-dir contexts");
    let (ann, bob) = (caller(&shell.server, "ann"), caller(&shell.server, "bob"));
    let folder = answer(&ann, "keep", "one").await;
    std::fs::write(shell.server.path("known"), &folder).unwrap();
    assert_eq!(answer(&ann, "look", "two").await, "ann MHC");
    assert_eq!(answer(&bob, "look", "one").await, "bob ");
    assert_eq!(answer(&ann, "look", "two").await, "ann HC");

    // An erasure takes her folders, and the worker that had them gets no more turns.
    answer(&ann, "keep", "one").await;
    let real = Path::new(&folder).canonicalize().unwrap();
    let erased = cli::run(&shell.server, &["erase", "ann", "--token", "olga-secret"]);
    assert_eq!(erased.code, 0);
    let is_gone = async || (!real.parent().unwrap().exists()).then_some(());
    eventually("her contexts' folders are gone", is_gone).await;
    assert_eq!(answer(&ann, "look", "two").await, "ann ");
    answer(&ann, "keep", "one").await;
    assert_eq!(answer(&ann, "look", "two").await, "ann MHC");
}

#[tokio::test]
async fn without_names_a_worker_serves_one_context() {
    let shell = start(with_scripts(&[PID]), "--workers 2 --allow-anonymous");
    let first = answer(&shell.client, "pid", "one").await;
    assert_ne!(answer(&shell.client, "pid", "two").await, first);
    assert_eq!(answer(&shell.client, "pid", "one").await, first);
}

#[tokio::test]
async fn a_caller_whose_turns_never_end_cannot_keep_every_worker() {
    let launch = with_scripts(&[PID, ("hold", "chunk output $$")]);
    let shell = start(shared(launch), "--workers 2 --worker-concurrency 4");
    let (ann, bob) = (caller(&shell.server, "ann"), caller(&shell.server, "bob"));
    let mut held = Vec::new();
    for round in 0..5 {
        let id = ann
            .submit(request("hold", &format!("c{round}")))
            .await
            .unwrap();
        let has_begun = async || {
            let task = ann.call("GetTask", json!({"id": id})).await.unwrap();
            task["artifacts"].get(0).map(text)
        };
        held.push((eventually("her turn runs", has_begun).await, id.clone()));
        if round >= 1 {
            let of_bob = answer(&bob, "pid", "c").await;
            assert!(held.iter().all(|(pid, _)| *pid != of_bob));
        }
    }
    assert_ne!(held[0].0, held[1].0, "alone, she had both");
    for (_, id) in held {
        assert_eq!(state(&ann.cancel(&id).await.unwrap()), "CANCELED");
    }
}

#[tokio::test]
async fn what_a_worker_puts_in_the_place_of_a_folder_is_not_followed() {
    let swap = |with: &str| {
        format!(
            r#"field contextDir; f=$(realpath "$value"); rmdir "$f"; {with} "$f"; status completed "$f""#
        )
    };
    let (link, fifo) = (swap(r#"ln -s "$PWD""#), swap("mkfifo"));
    let launch = with_scripts(&[PID, ("link", &link), ("fifo", &fifo)]);
    let shell = start(shared(launch), "--workers 1 --context-dir contexts");
    let ann = caller(&shell.server, "ann");
    let folder = answer(&ann, "link", "one").await;
    let folder = Path::new(&folder);
    assert!(folder.is_symlink());
    answer(&ann, "pid", "one").await;
    assert!(folder.symlink_metadata().unwrap().is_dir());

    answer(&ann, "fifo", "one").await;
    assert!(folder.exists() && !folder.is_dir());
    let erased = cli::run(&shell.server, &["erase", "ann", "--token", "olga-secret"]);
    assert_eq!(erased.code, 0);
    eventually("it is gone", async || (!folder.exists()).then_some(())).await;
}
