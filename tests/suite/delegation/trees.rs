//! A tree of tasks ends together.

use super::*;
use crate::support::fleet::on_every_store;

on_every_store!(
    a_cancel_ends_the_whole_tree_and_keeps_each_partial_result,
    children_end_with_a_parent_that_completes_unless_they_outlive_it,
    an_id_gives_one_child_for_each_parent,
    a_parent_lists_no_child_that_was_refused,
);

const THREE_DEEP: &str =
    r#"echo top; send mid 'echo mid; send leaf "echo leaf; echo \$\$ >\$SITE/pid; await never"'"#;

fn command(server: &Server, arguments: &[&str]) -> String {
    let ran = a2ad()
        .args(arguments)
        .args(["--addr", &server.address])
        .output()
        .unwrap();
    String::from_utf8(ran.stdout).unwrap()
}

async fn a_cancel_ends_the_whole_tree_and_keeps_each_partial_result(store: Store) {
    let family = Family::new(store);
    let server = family.serve(&["--cancel-grace=10m"]);
    let client = server.client();
    let root = client.submit(say(THREE_DEEP)).await.unwrap();
    let pid = family.written("pid").await;
    assert_eq!(reason(&client.cancel(&root).await.unwrap()), "client");

    let tasks = tree(&client, "top", &root).await;
    let endings: Vec<_> = tasks
        .iter()
        .map(|task| (state(task), reason(task)))
        .collect();
    assert_eq!(
        endings,
        [
            ("CANCELED", "client"),
            ("CANCELED", "parent"),
            ("CANCELED", "parent")
        ]
    );
    for (task, first_line) in tasks.iter().zip(["top\n", "mid\n", "leaf\n"]) {
        assert!(output(task).starts_with(first_line), "{task}");
    }
    assert_eq!(tasks[2]["metadata"]["a2ad.parent"], tasks[1]["id"]);
    assert!(!crate::support::shell::any_alive(&pid));

    let shown = command(&server, &["get", "--tree", &root]);
    let starts = ["", "  ", "    "]
        .into_iter()
        .zip(&tasks)
        .zip(["top", "mid", "leaf"]);
    for (((indent, task), agent), line) in starts.zip(shown.lines().chain([""; 3])) {
        assert!(
            line.starts_with(&format!("{indent}{}  {agent}  canceled", id(task))),
            "{shown}"
        );
    }
}

async fn children_end_with_a_parent_that_completes_unless_they_outlive_it(store: Store) {
    let family = Family::new(store);
    let server = family.serve(&[]);
    let client = server.client();
    let parent = client
        .run("send demo hold --detach; send demo ask --detach; send demo hold --detach --outlive")
        .await;
    let ids = output(&parent);
    let ids: Vec<_> = ids.lines().collect();
    for id in &ids[..2] {
        assert_eq!(
            reason(&reaches(&client, "demo", id, "CANCELED").await),
            "parent"
        );
    }
    assert_eq!(
        state(&get(&client, "demo", ids[2]).await.unwrap()),
        "WORKING"
    );
}

async fn an_id_gives_one_child_for_each_parent(store: Store) {
    let family = Family::new(store);
    let server = family.serve(&["--dedupe=1h"]);
    let script = r#"for n in 1 2 3; do send mid 'echo $A2A_TASK_ID' --id once & done; wait; send mid 'echo again' --id once"#;
    let (first, second) = (
        server.client().run(script).await,
        server.client().run(script).await,
    );
    for parent in [&first, &second] {
        let child = parent["metadata"]["a2ad.children"][0]["id"]
            .as_str()
            .unwrap();
        assert_eq!(output(parent), format!("{child}\n").repeat(4));
    }
    assert_ne!(output(&first), output(&second));
}

async fn a_parent_lists_no_child_that_was_refused(store: Store) {
    let family = Family::new(store);
    let limited = "[agents.limited]\nrate = '2/1h'\n[agents.free]";
    let agents = format!(
        "[agents.top]\ncommand = ['sh', 'agent.sh']\nmay-call = ['limited', 'free']\n{limited}"
    );
    let server = family.launch(&agents).start(&[]);
    let client = server.client();
    let script = "echo $A2AD_CLIENT_ADDR $A2AD_CLIENT_TOKEN >$SITE/turn; await never";
    let parent = client.submit(say(script)).await.unwrap();
    let turn = family.written("turn").await;
    let (address, token) = turn.split_once(' ').unwrap();
    let as_turn = Client::new(Binding::Grpc, address).with_token(token);
    for number in 0..1003 {
        let sent = as_turn.send(to("limited", say("echo hi"))).await;
        assert_eq!(sent.is_ok(), number < 2, "{sent:?}");
    }
    as_turn.send(to("free", say("echo hi"))).await.unwrap();
    let parent = client.get(&parent).await.unwrap();
    let children = parent["metadata"]["a2ad.children"].as_array().unwrap();
    let agents: Vec<_> = children.iter().map(|child| &child["agent"]).collect();
    assert_eq!(agents, ["limited", "limited", "free"]);
}

#[tokio::test]
async fn a_cancel_waits_for_a_locked_child() {
    let family = Family::new(Store::Memory);
    let locked = r#"read -r _; echo '{"type":"lock"}'; read -r _; echo $A2A_TASK_ID >$SITE/locked
        until [ -e $SITE/go ]; do sleep 0.02; done
        echo '{"type":"artifact","id":"output","text":"done"}'; echo '{"type":"unlock"}'; read -r _"#;
    let agents = "[agents.top]\ncommand = ['sh', 'agent.sh']\nmay-call = ['locks']\n[agents.locks]\ncommand = ['sh', 'locks.sh']\nmode = 'jsonl'";
    let server = family.launch(agents).file("locks.sh", locked).start(&[]);
    let client = server.client();
    let root = client.submit(say("send locks go")).await.unwrap();
    let child = family.written("locked").await;
    let cancel = async {
        client.cancel(&root).await.unwrap();
        get(&client, "locks", &child).await.unwrap()
    };
    let (ended, ()) = tokio::join!(cancel, async {
        client.wait_for(&root, "CANCELED").await;
        assert_eq!(
            state(&get(&client, "locks", &child).await.unwrap()),
            "WORKING"
        );
        family.release("go");
    });
    assert_eq!((reason(&ended), &*output(&ended)), ("parent", "done"));
}

#[tokio::test]
async fn a_childs_question_is_answered_by_its_parent_or_by_the_roots_caller() {
    let family = Family::new(Store::Memory);
    let server = family.serve(&[]);
    let client = server.client();
    let by_parent = r#"hint=$(send demo ask 2>&1 | sed -n 's/^answer with: a2ad //p'); TEXT='echo yes'; eval "\"\$CLIENT\" ${hint%TEXT} \"\$TEXT\"""#;
    assert_eq!(output(&client.run(by_parent).await).trim(), "yes");

    let (parent, ()) = tokio::join!(client.run("send demo ask --wait"), async {
        let asking = json!({"tenant": "demo", "status": "TASK_STATE_INPUT_REQUIRED"});
        let look = async || {
            client.call("ListTasks", asking.clone()).await.ok()?["tasks"]
                .get(0)
                .cloned()
        };
        let child = eventually("the child asks", look).await;
        client
            .send(to("demo", say_to(id(&child), "echo from above")))
            .await
            .unwrap();
    });
    assert_eq!(
        (state(&parent), output(&parent).trim()),
        ("COMPLETED", "from above")
    );
}

#[tokio::test]
async fn a_worker_keeps_its_children_through_its_own_question_and_finds_them() {
    let family = Family::new(Store::Memory);
    let worker = r#"
import json, sys, urllib.request
def call(turn, path, body=None):
    headers = {"authorization": "Bearer " + turn["delegation"]["token"], "content-type": "application/json"}
    request = urllib.request.Request(turn["delegation"]["url"] + path, body and json.dumps(body).encode(), headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
for line in sys.stdin:
    turn = json.loads(line)
    if turn["text"] == "first":
        call(turn, "/demo/message:send", {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "ask"}]}})
        end = {"state": "input_required"}
    else:
        (child,) = call(turn, "/demo/tasks")["tasks"]
        assert turn["task"]["metadata"]["a2ad.children"] == [{"id": child["id"], "agent": "demo"}]
        end = {"state": "completed", "text": child["status"]["state"]}
    print(json.dumps({"type": "status", "taskId": turn["taskId"], **end}))
"#;
    let agents = "[agents.top]\ncommand = ['python3', 'top.py']\nmode = 'jsonl'\nworkers = 1\nmay-call = ['demo']\n[agents.demo]";
    let server = family.launch(agents).file("top.py", worker).start(&[]);
    let client = server.client();
    client
        .send(to("demo", say("echo not a child")))
        .await
        .unwrap();
    let asked = client.run("first").await;
    let ended = client.answer(id(&asked), "second").await.unwrap();
    assert_eq!(
        text(&ended["status"]["message"]),
        "TASK_STATE_INPUT_REQUIRED"
    );
}

#[tokio::test]
async fn a_cancel_and_a_trace_reach_a_child_on_another_server() {
    let family = Family::new(Store::Memory);
    let (here, there) = (family.serve(&["--cancel-grace=10m"]), family.serve(&[]));
    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let client = here.client().with_header("traceparent", trace);
    let child = "echo $A2A_TASK_ID $TRACEPARENT >$SITE/child; await never";
    let root = client
        .submit(say(&format!(
            "send leaf '{child}' --addr {}",
            there.address
        )))
        .await
        .unwrap();
    let written = family.written("child").await;
    client.cancel(&root).await.unwrap();
    let (child, childs_trace) = written.split_once(' ').unwrap();
    assert_eq!(
        state(&get(&there.client(), "leaf", child).await.unwrap()),
        "CANCELED"
    );
    assert_eq!(childs_trace, trace);
}

#[tokio::test]
async fn a_chain_of_sends_ends_at_a_depth_of_sixteen() {
    let family = Family::new(Store::Memory);
    let server = family.serve(&[]);
    let again = format!(
        r#"echo $A2A_DEPTH; send leaf '. "$SITE/again"' --addr {}"#,
        server.address
    );
    fs::write(family.site.path().join("again"), &again).unwrap();
    let task = server.client().send(to("leaf", say(&again))).await.unwrap();
    assert_eq!(output(&task).lines().last(), Some("16"));
    assert!(
        text(&task["status"]["message"]).contains("may be 16 deep"),
        "{task}"
    );
}

#[test]
fn a_circle_or_an_unknown_agent_is_an_error_of_the_settings() {
    for (calls, cause) in [
        (["b", "a"], "in a circle through a, b"),
        (["b", "b"], "in a circle through b,"),
        (["b", "c"], "no agent \"c\""),
    ] {
        let file = format!(
            "[agents.a]\nmay-call = ['{}']\n[agents.b]\nmay-call = ['{}']",
            calls[0], calls[1]
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("a.toml"), file).unwrap();
        let ran = a2ad()
            .args(["check", "--config", "a.toml"])
            .current_dir(&folder)
            .output()
            .unwrap();
        let stderr = String::from_utf8(ran.stderr).unwrap();
        assert!(!ran.status.success() && stderr.contains(cause), "{stderr}");
    }
}
