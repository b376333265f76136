//! In a drain, the children of running turns start as at any other time, and no other task does.

use rustix::process::Signal;

use super::*;
use crate::support::fleet::on_every_store;

on_every_store!(
    a_draining_server_still_runs_its_turns_children,
    a_parent_answers_a_child_that_holds_the_only_slot,
    children_take_turns_in_a_serial_context,
    a_child_that_was_queued_earlier_passes_the_other_tasks,
    a_caller_keeps_its_limit,
    a_child_behind_another_task_of_its_context_has_that_started,
    a_child_that_outlives_its_parent_starts_only_if_the_parent_waits,
    a_person_answers_a_child,
);

const AGENTS: &str = r#"
[agents.top]
command = ["sh", "agent.sh"]
may-call = ["mid", "single", "serial", "limited", "asks"]

[agents.mid]
command = ["sh", "agent.sh"]
may-call = ["single"]

[agents.single]
command = ["sh", "agent.sh"]
max-running = 1

[agents.serial]
command = ["sh", "agent.sh"]
serial-contexts = true
max-running = 1

[agents.limited]
command = ["sh", "agent.sh"]
max-running-per-caller = 1

[agents.asks]
command = ["sh", "asks.sh"]
mode = "jsonl"
max-running = 1
"#;

fn serve(family: &Family) -> Server {
    family.launch(AGENTS).start(&["--drain=10m"])
}

/// Runs one parent, and gives its output. The drain begins between its two scripts, and then `$SITE/go` appears.
async fn across_a_drain(family: &Family, mut server: Server, before: &str, after: &str) -> String {
    let script = format!("set -e; {before}; echo >$SITE/started; await go; {after}");
    let client = server.client();
    let mut request = say(&script);
    request["message"]["contextId"] = "c".into();
    let (parent, ()) = tokio::join!(async { client.send(request).await.unwrap() }, async {
        family.written("started").await;
        server.signal(Signal::TERM);
        server.logs(&["shutting down"]).await;
        family.release("go");
    });
    assert_eq!(state(&parent), "COMPLETED", "{parent}");
    assert!(server.exited().await.success());
    output(&parent)
}

async fn a_draining_server_still_runs_its_turns_children(store: Store) {
    let family = Family::new(store);
    let after = "send mid 'send single \"echo late\"'";
    assert_eq!(
        across_a_drain(&family, serve(&family), ":", after).await,
        "late\n"
    );
}

async fn a_parent_answers_a_child_that_holds_the_only_slot(store: Store) {
    let family = Family::new(store);
    let (before, after) = ("child=$(send asks go --detach)", "answer asks $child");
    let output = across_a_drain(&family, serve(&family), before, after).await;
    assert_eq!(output.trim(), "answered");
}

async fn children_take_turns_in_a_serial_context(store: Store) {
    let family = Family::new(store);
    let after = "send serial 'await sent; echo first >$SITE/order' --context c --detach >/dev/null
        send serial 'cat $SITE/order' --context c --detach --id second >/dev/null
        touch $SITE/sent; send serial again --context c --id second";
    assert_eq!(
        across_a_drain(&family, serve(&family), ":", after).await,
        "first\n"
    );
}

async fn a_child_that_was_queued_earlier_passes_the_other_tasks(store: Store) {
    let family = Family::new(store);
    let server = serve(&family);
    for script in ["await go", "touch $SITE/ran"] {
        let request = to("single", say(script));
        server.client().submit(request).await.unwrap();
    }
    let before = "send single 'echo child' --id child --detach >/dev/null";
    let after = "send single again --id child";
    assert_eq!(
        across_a_drain(&family, server, before, after).await,
        "child\n"
    );
    assert!(!family.site.path().join("ran").exists());
}

async fn a_caller_keeps_its_limit(store: Store) {
    let family = Family::new(store);
    let after = r#"send limited 'await sent' --detach >/dev/null
        second=$(send limited 'echo second' --id second --detach)
        "$CLIENT" get --json --agent limited $second | grep -o TASK_STATE_SUBMITTED
        touch $SITE/sent; send limited again --id second"#;
    let output = across_a_drain(&family, serve(&family), ":", after).await;
    assert_eq!(output, "TASK_STATE_SUBMITTED\nsecond\n");
}

async fn a_child_behind_another_task_of_its_context_has_that_started(store: Store) {
    let family = Family::new(store);
    let server = serve(&family);
    for (context, script) in [("other", "await go"), ("c-1", "echo first >$SITE/order")] {
        let mut request = to("serial", say(script));
        request["message"]["contextId"] = context.into();
        server.client().submit(request).await.unwrap();
    }
    let after = "send serial 'cat $SITE/order' --context c-1";
    assert_eq!(across_a_drain(&family, server, ":", after).await, "first\n");
}

async fn a_child_that_outlives_its_parent_starts_only_if_the_parent_waits(store: Store) {
    let family = Family::new(store);
    let before = "send single 'await go' --detach >/dev/null
        send single 'touch $SITE/ran' --outlive --detach >/dev/null";
    let after = "send single 'echo awaited' --outlive";
    let output = across_a_drain(&family, serve(&family), before, after).await;
    assert_eq!(output, "awaited\n");
    assert!(!family.site.path().join("ran").exists());
}

async fn a_person_answers_a_child(store: Store) {
    let family = Family::new(store);
    let server = serve(&family);
    let address = server.address.clone();
    let before = "send asks go --id child --detach >$SITE/child";
    let after = "send asks go --id child --wait";
    let (output, ()) = tokio::join!(across_a_drain(&family, server, before, after), async {
        let (child, client) = (
            family.written("child").await,
            Client::new(Binding::Rest, &address),
        );
        let is_draining = async || family.site.path().join("go").exists().then_some(());
        eventually("the drain begins", is_draining).await;
        reaches(&client, "asks", &child, "INPUT_REQUIRED").await;
        client
            .submit(to("asks", say_to(&child, "yes")))
            .await
            .unwrap();
    });
    assert_eq!(output.trim(), "answered");
}
