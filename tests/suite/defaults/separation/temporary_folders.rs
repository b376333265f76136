//! The temporary folders of processes: where they lie, when they are used again, and that they go.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::homes::{run, start};
use crate::defaults::{caller, shared};
use crate::support::common::*;

/// Makes 15,000 levels in the current folder, some of them shut. Landlock checks each call against every folder above
/// it, so this makes a hundred at the top, and moves the rest under them.
const DIG: &str = r#"perl -e 'mkdir "d"; for (1..150) {
    $path = "new"; for (1..100) { mkdir $path or die; $path .= "/d" }
    rename "d", $path or die; chmod 0, $path; rename "new", "d" or die }'"#;

fn temporary_folders(within: &Path) -> usize {
    let entries = fs::read_dir(within).unwrap().flatten();
    let is_ours = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("a2ad-");
    entries.filter(is_ours).count()
}

#[tokio::test]
async fn temporary_folders_are_short_lie_in_one_and_go_with_the_server() {
    let mut server = start(shared(Launch::unprivileged()), &[]);
    let ann = caller(&server, "ann");
    let temporary = run(&ann, "c", "echo >~/kept; echo $TMPDIR").await;
    let added = temporary.len() - server.path("").as_os_str().len();
    assert!(
        added <= 35 && !Path::new(&temporary).exists(),
        "{temporary}"
    );
    assert_eq!(temporary_folders(&server.path("")), 1);

    // Neither an agent nor a cleaner of TMPDIR can stop the turns that follow.
    let root = Path::new(&temporary).ancestors().nth(2).unwrap();
    fs::set_permissions(root, std::os::unix::fs::PermissionsExt::from_mode(0o100)).unwrap();
    run(&ann, "c", "cat ~/kept").await;
    fs::set_permissions(root, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    fs::remove_dir_all(root).unwrap();
    run(&ann, "c", "echo >~/kept; mktemp").await;

    server.signal(Signal::TERM);
    assert!(server.exited().await.success());
    assert_eq!(temporary_folders(&server.path("")), 0);
}

#[tokio::test]
async fn the_folders_leave_a_crowded_tmpdir_but_not_another_servers_side() {
    let crowded = tempfile::tempdir_in("/var/tmp").unwrap();
    let launch = || shared(Launch::new()).env("TMPDIR", crowded.path().to_str().unwrap());
    let lies_within = async |server: &Server| {
        let script = r#"cat "$FROM/7"; echo "$TMPDIR""#;
        let script = script.replace("$FROM", crowded.path().to_str().unwrap());
        let said = run(&caller(server, "ann"), "c", &script).await;
        Path::new(said.strip_prefix("read").unwrap()).starts_with(&crowded)
    };
    let mut first = start(launch(), &[]);
    for number in 0..500 {
        fs::write(crowded.path().join(number.to_string()), "read").unwrap();
    }
    assert!(lies_within(&first).await);
    let mut second = start(launch(), &[]);
    assert!(lies_within(&second).await);
    for server in [&mut first, &mut second] {
        server.signal(Signal::TERM);
        server.exited().await;
    }
    let mut third = start(launch(), &[]);
    assert!(!lies_within(&third).await);
    for number in 8..500 {
        fs::remove_file(crowded.path().join(number.to_string())).unwrap();
    }
    let mut fourth = start(launch(), &[]);
    assert!(!lies_within(&fourth).await);
    for server in [&mut third, &mut fourth] {
        server.signal(Signal::TERM);
        server.exited().await;
    }
}

#[tokio::test]
async fn a_folder_serves_another_task_only_if_it_is_as_new() {
    const LOOK: &str = r#"cd "$A2A_INPUT_DIR"; stat -c %a . .. ../out; ls -A . ../out | wc -l"#;
    // This one writes to its old folder when a later task tells it to.
    const DAEMON: &str = r#"at=$PWD; cd "$A2A_OUTPUT_DIR"; setsid sh -c 'echo >"$0/ready"
        until [ -e "$0/go" ]; do sleep 0.02; done; echo >late; echo >"$0/done"' "$at" >&- 2>&- <&- &
        until [ -e "$at/ready" ]; do sleep 0.02; done"#;
    let server = start(Launch::unprivileged(), &[]);
    let client = server.client();
    let clean = run(&client, "c", LOOK).await;
    for mark in [
        r#"echo >"$A2A_INPUT_DIR/left""#,
        r#"chmod 500 "$A2A_OUTPUT_DIR""#,
        r#"chmod 500 "$A2A_OUTPUT_DIR/..""#,
        r#"rmdir "$A2A_INPUT_DIR"; ln -s / "$A2A_INPUT_DIR""#,
    ] {
        run(&client, "c", mark).await;
        assert_eq!(run(&client, "c", LOOK).await, clean, "{mark}");
    }
    run(&client, "c", DAEMON).await;
    let script = format!("echo >go; until [ -e done ]; do sleep 0.02; done; {LOOK}");
    assert_eq!(run(&client, "c", &script).await, clean);

    // An inode's number may be given out again, but not with the same time of change.
    let which = r#"stat -c '%i %z' "$A2A_OUTPUT_DIR""#;
    let first = run(&client, "c", which).await;
    assert_eq!(run(&client, "c", which).await, first);
}

#[tokio::test]
async fn a_name_in_shared_memory_cannot_be_led_elsewhere() {
    let server = start(shared(Launch::unprivileged()), &["--on-refusal", "warn"]);
    let name = format!("/dev/shm/{}", uuid::Uuid::new_v4());
    let script = format!(
        r#"echo >{name}; object=$(readlink {name}); rm "$object"
        ln -s /etc/hostname "$object" || ln -s /etc/hostname "$TMPDIR/link"
        mkdir {name}-d {name}-d/a; echo >{name}-d/f; ln {name}-d/f {name}-d/a/f
        mv "$TMPDIR/link" "$object" || :; [ -L "$object" ] || echo refused"#
    );
    assert_eq!(run(&caller(&server, "ann"), "c", &script).await, "refused");
}

#[tokio::test]
async fn a_tree_of_any_depth_is_removed() {
    // On some disks, each folder takes a millisecond to remove.
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let for_all = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    fs::set_permissions(&memory, for_all).unwrap();
    let launch = || Launch::unprivileged().env("TMPDIR", memory.path().to_str().unwrap());
    let server = start(shared(launch()), &[]);
    let ann = caller(&server, "ann");
    let script = format!("cd $TMPDIR; ln -s \"$OLDPWD\" link; {DIG}; pwd");
    let temporary = run(&ann, "c", &script).await;
    assert!(!Path::new(&temporary).exists() && server.path("tokens").exists());
    let readable = DIG.replace("chmod 0, $path;", "");
    let output = run(&ann, "c", &format!("cd $A2A_OUTPUT_DIR; {readable}; pwd")).await;
    assert!(!Path::new(&output).exists());

    // The next start finds what a killed server has left.
    let mut killed = server;
    run(&ann, "c", &format!("cd; {DIG}")).await;
    killed.signal(Signal::KILL);
    killed.exited().await;
    assert_eq!(temporary_folders(memory.path()), 1);
    let _next = launch().start(&[]);
    assert_eq!(temporary_folders(memory.path()), 0);
}
