//! Servers are killed, and rows are damaged, while trees three deep run.

use std::time::Duration;

use super::*;
use crate::support::durable::{Site, kill, on_both_stores, setting};

on_both_stores!(
    kills_leave_no_orphan_and_repeat_no_deploy,
    a_damaged_parent_takes_its_descendants_with_it
);

const AGENTS: &str = r#"
retries = 20
lease = "3s"

[agents.top]
command = ["sh", "agent.sh"]
may-call = ["mid"]

[agents.mid]
command = ["sh", "agent.sh"]
may-call = ["deploy", "idle"]

[agents.idle]
command = ["sh", "agent.sh"]

[agents.deploy]
command = ["sh", "deploy.sh"]
mode = "jsonl"
"#;

/// Its context is named for the root.
const DEPLOY: &str = r#"read -r _; echo '{"type":"lock"}'; read -r answer
case $answer in *'"locked"'*) echo $A2A_CONTEXT_ID >>$SITE/deploys; sleep 0.1 ;; esac"#;

/// Only the end of its parent can end `idle`.
const TOP: &str = r#"send mid "send idle 'echo \$\$ >>\$SITE/pids; exec sleep 1000' --detach --id idle
sleep 0.2; send deploy go --id deploy --context $A2A_TASK_ID && sleep 0.2" --id mid"#;

async fn kills_leave_no_orphan_and_repeat_no_deploy(store: Store) {
    let family = Family::new(store);
    let mut random = fastrand::Rng::with_seed(setting("TEST_SEED", 1));
    let start = || family.launch(AGENTS).file("deploy.sh", DEPLOY).start(&[]);
    let replicas = if store == Store::Postgres { 3 } else { 1 };
    let mut servers: Vec<_> = (0..replicas).map(|_| start()).collect();
    let mut roots = Vec::new();
    for _ in 0..setting("TEST_KILLS", 8) {
        let client = servers[random.usize(..replicas)].client();
        roots.push(client.submit(say(TOP)).await.unwrap());
        tokio::time::sleep(Duration::from_millis(random.u64(..800))).await;
        if random.u8(..4) == 0 {
            // It may have ended, and the kill may cut this short.
            let root = roots[roots.len() - 1].clone();
            tokio::spawn(async move { client.cancel(&root).await.ok() });
            tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
        }
        kill(servers.remove(random.usize(..replicas))).await;
        servers.push(start());
    }

    let client = servers[0].client();
    // One tree is left in peace, so that there is a deploy to count.
    roots.push(client.submit(say(TOP)).await.unwrap());
    for agent in ["top", "mid", "idle", "deploy"] {
        let is_done = async || {
            let mut unfinished = 0;
            for state in ["TASK_STATE_SUBMITTED", "TASK_STATE_WORKING"] {
                let page = client
                    .call("ListTasks", json!({"tenant": agent, "status": state}))
                    .await;
                unfinished += page.unwrap()["totalSize"].as_u64().unwrap_or_default();
            }
            (unfinished == 0).then_some(())
        };
        eventually(&format!("every task of {agent} has ended"), is_done).await;
    }
    crate::support::shell::all_gone(&family.written("pids").await).await;
    let deploys = family.written("deploys").await;
    let mut completed = 0;
    for root in &roots {
        let (tasks, count) = (
            tree(&client, "top", root).await,
            deploys.matches(root).count(),
        );
        assert!(
            count <= 1 && tasks.len() <= 4,
            "{count} deploys, and {tasks:?}"
        );
        if state(&tasks[0]) == "COMPLETED" {
            assert_eq!(count, 1, "{tasks:?}");
            completed += 1;
        }
    }
    println!("{completed} of {} trees completed", roots.len());
    assert!(completed > 0);
}

async fn a_damaged_parent_takes_its_descendants_with_it(store: Store) {
    let family = Family::new(store);
    let server = family.serve(&[]);
    let client = server.client();
    let mid = r#"send demo hold --detach >$SITE/bound; await never"#;
    let top = format!(
        "send demo hold --detach --outlive >$SITE/free; send mid '{mid}' --detach >$SITE/mid; await go"
    );
    let root = client.submit(say(&top)).await.unwrap();
    let (mid, bound) = (family.written("mid").await, family.written("bound").await);
    let site = Site::at(family.database.url.clone());
    site.execute("UPDATE tasks SET head = id WHERE agent <> 'demo'");
    family.release("go");

    for (agent, id) in [("top", &root), ("mid", &mid)] {
        assert_eq!(
            reason(&reaches(&client, agent, id, "FAILED").await),
            "damaged"
        );
    }
    assert_eq!(
        reason(&reaches(&client, "demo", &bound, "CANCELED").await),
        "parent"
    );
    let free = get(&client, "demo", &family.written("free").await).await;
    assert_eq!(state(&free.unwrap()), "WORKING");
}
