//! Servers are killed while their tasks drive remote ones.

use std::collections::HashSet;
use std::time::Duration;

use super::*;
use crate::support::durable::{Site, kill, on_both_stores, output, setting};

on_both_stores!(a_killed_server_attaches_again_and_still_cancels);

async fn a_killed_server_attaches_again_and_still_cancels(store: Store) {
    let (site, far) = (Site::new(store), Server::start(&[]));
    let start = || site.demo(&["--remote", &url(&far), "--lease", "3s"]);
    let (front, there) = (start(), far.client());
    let (streaming, original) = linked(&front.client(), say("chunks 200 20")).await;
    let asked = front.client().run("ask").await;
    // The remote server cannot hear of this cancel before the kill.
    far.signal(rustix::process::Signal::STOP);
    front.client().cancel(id(&asked)).await.unwrap();
    assert_eq!(site.count("jobs"), 1);
    kill(front).await;
    far.signal(rustix::process::Signal::CONT);

    let front = start();
    let done = front.client().wait_for(&streaming, "COMPLETED").await;
    assert_eq!(output(&done), output(&there.get(&original).await.unwrap()));
    there.wait_for(remote_id(&asked), "CANCELED").await;
    assert_eq!(there.count_tasks().await, 2);
    eventually("no job is left", async || {
        (site.count("jobs") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn an_ending_that_a_replica_of_schema_3_writes_leaves_the_job_too() {
    let (site, far) = (Site::new(Store::Postgres), Server::start(&[]));
    let front = site.demo(&["--remote", &url(&far)]);
    let asked = front.client().run("ask").await;
    // Like that replica's statement, this one does not know the column `remote`.
    site.execute("UPDATE tasks SET ended_at = status_at");
    far.client().wait_for(remote_id(&asked), "CANCELED").await;
}

/// Only the end of its parent ends the first child. Each message names its tree, so one that came twice would show.
const TOP: &str = r#"send() { "$CLIENT" send -q --agent far "$@" </dev/null; }
send --id held --detach "hold $A2A_TASK_ID" >/dev/null; send --id chunks "chunks 20 15 $A2A_TASK_ID""#;

async fn list(client: &Client, tenant: &str) -> Vec<Value> {
    let (mut tasks, mut token) = (Vec::new(), Value::Null);
    loop {
        let request = json!({"tenant": tenant, "includeArtifacts": true, "pageToken": token});
        let page = client.call("ListTasks", request).await.unwrap();
        tasks.extend_from_slice(demo::items(&page["tasks"]));
        token = page["nextPageToken"].clone();
        if token.as_str().is_none_or(str::is_empty) {
            return tasks;
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn kills_leave_no_known_remote_task_and_repeat_no_message() {
    let (site, far) = (Site::new(Store::Postgres), Server::start(&[]));
    let config = format!(
        "lease = '3s'\n[agents.top]\ncommand = ['sh', 'top.sh']\nmay-call = ['far']\nretries = 100\n\
         [agents.far]\nremote = '{}'\nmax-running = 1000",
        url(&far)
    );
    let start = || {
        let launch = Launch::new().file("a2ad.toml", &config).file("top.sh", TOP);
        let launch = launch.env("CLIENT", env!("CARGO_BIN_EXE_a2ad"));
        launch.start(&["--config", "a2ad.toml", "--store", &site.url])
    };
    let mut random = fastrand::Rng::with_seed(setting("TEST_SEED", 1));
    let mut replicas = vec![start(), start()];
    let kills = setting("TEST_KILLS", 8);
    for _ in 0..kills {
        let client = replicas[random.usize(..2)].client();
        let root = client.submit(say("go")).await.unwrap();
        tokio::time::sleep(Duration::from_millis(random.u64(..400))).await;
        if random.u8(..4) == 0 {
            // It may have ended, and the kill may cut this short.
            tokio::spawn(async move { client.cancel(&root).await.ok() });
            tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
        }
        kill(replicas.remove(random.usize(..2))).await;
        replicas.push(start());
    }
    let is_quiet = async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        (site.count("tasks WHERE ended_at IS NULL") + site.count("jobs") == 0).then_some(())
    };
    eventually("every task has ended, and every job is done", is_quiet).await;

    let originals = list(&far.client(), "").await;
    let messages: HashSet<_> = originals.iter().map(|it| text(&it["history"][0])).collect();
    assert_eq!(messages.len(), originals.len(), "a message came twice");
    let running: Vec<_> = originals
        .iter()
        .filter(|it| state(it) == "WORKING")
        .collect();
    for task in &running {
        let naming_it = format!("segments WHERE position('{}' IN events) > 0", id(task));
        assert_eq!(site.count(&naming_it), 0, "its id was stored: {task}");
    }
    let children = list(&replicas[0].client(), "far").await;
    let (mut completed, mut unknown) = (0, 0);
    for child in &children {
        if state(child) == "COMPLETED" {
            let original = originals.iter().find(|it| id(it) == remote_id(child));
            assert_eq!(output(child), output(original.unwrap()));
            completed += 1;
        } else if state(child) == "FAILED" {
            assert!(words(child).contains("not known whether"), "{child}");
            unknown += 1;
        }
    }
    let attached = site.count("segments WHERE position('will attach' IN events) > 0");
    println!(
        "{kills} kills, {} children, {} remote tasks: {completed} completed, {attached} attachments, \
         {unknown} failed with an unknown fate, {} left running whose id was not stored",
        children.len(),
        originals.len(),
        running.len()
    );
    assert!(completed > 0);
}
