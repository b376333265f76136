//! An erasure takes every folder of a caller's contexts, and the text in a SQLite file.

use std::fs;

use futures_util::{StreamExt, stream};

use super::{caller, shared};
use crate::support::common::*;
use crate::support::durable::{Site, kill, on_both_stores, setting};
use crate::support::probes::{JSON, fetch};

on_both_stores!(every_folder_goes_even_after_a_crash_in_the_middle);

async fn every_folder_goes_even_after_a_crash_in_the_middle(store: Store) {
    let (site, contexts) = (Site::new(store), setting("TEST_CONTEXTS", 1500));
    let root = site.path("contexts");
    let start = || {
        let launch = shared(Launch::new()).env("A2AD_STORE", &site.url);
        launch.start(&["--context-dir", root.to_str().unwrap()])
    };
    // The server may have closed the folder to listings.
    let folders = || {
        fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        let entries = fs::read_dir(&root).unwrap().flatten();
        entries.filter(|entry| !entry.path().is_file()).count() as u64
    };
    let server = start();
    let ann = caller(&server, "ann");
    let send = async |_| drop(ann.run("echo hi").await);
    stream::iter(0..contexts)
        .for_each_concurrent(32, send)
        .await;
    caller(&server, "bob").run("echo hi").await;
    assert_eq!(folders(), contexts + 1);

    let erased = erase_ann(&server).await;
    kill(server).await;
    assert_eq!(erased["erased"], contexts);
    let _server = start();
    eventually("only Bob's is left", async || {
        (folders() == 1).then_some(())
    })
    .await;
}

async fn erase_ann(server: &Server) -> Value {
    let headers = [("authorization", "Bearer olga-secret"), JSON];
    let body = r#"{"caller":"ann"}"#;
    fetch(server, "POST /@a2ad/erase", &headers, body)
        .await
        .json()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sqlite_is_rewritten_beside_itself_where_there_is_room_and_no_agent_reads() {
    let (site, small) = (Site::new(Store::Sqlite), tempfile::TempDir::new().unwrap());
    let file = site.sqlite_file().unwrap();
    let mount = "mount -t tmpfs -o size=1m disk \"$TMPDIR\" && exec \"$@\"";
    let mut unshare = std::process::Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
    unshare.arg(a2ad().get_program());
    let server = shared(crate::support::durable::launch_as(unshare))
        .env("TMPDIR", small.path().to_str().unwrap())
        .env("A2AD_STORE", &site.url)
        .start(&["--", "sh"]);
    let (ann, bob) = (caller(&server, "ann"), caller(&server, "bob"));
    ann.run("echo marmalade").await;
    // What stays is more than SQLite's cache holds, so the copy goes to a disk.
    site.execute("CREATE TABLE ballast AS SELECT zeroblob(24000000)");
    let holds_the_text = || {
        fs::read(file)
            .unwrap()
            .windows(9)
            .any(|bytes| bytes == b"marmalade")
    };
    site.execute("PRAGMA wal_checkpoint");
    assert!(holds_the_text());

    let erased = erase_ann(&server).await;
    assert_eq!(erased, json!({"erased": 1, "left": 0}));
    assert!(!holds_the_text());

    // SQLite's copy has a name only for an instant, so this file stands in for it.
    let copy = file.with_file_name("etilqs_0");
    let pry = format!(
        "printf 'so far'; until [ -e {0} ]; do sleep 0.02; done; cat {0}",
        copy.display()
    );
    let task = crate::support::durable::running(&bob, say(&pry)).await;
    fs::write(&copy, "marmalade").unwrap();
    assert_eq!(
        super::stdout(&bob.wait_for(&task, "FAILED").await),
        "so far"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sqlite_starts_in_a_folder_that_cannot_be_listed() {
    use std::os::unix::fs::PermissionsExt;

    let launch = Launch::unprivileged();
    let folder = launch.path("private");
    let set_mode = |mode| fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
    fs::create_dir(&folder).unwrap();
    set_mode(0o333);
    let server = launch.start(&["--store", "sqlite:private/tasks.db"]);
    assert_eq!(state(&server.client().run("echo hi").await), "COMPLETED");
    set_mode(0o700);
}
