//! What operators can do with everyone's tasks.

use super::{ALL, AS_ANN, AS_OLGA, ann_and_bob, with_operator};
use crate::support::common::*;
use crate::support::probes::*;

on_every_setup!(
    the_listing_merges_every_owner_in_order,
    a_timeline_has_each_change_of_state,
    an_erasure_takes_one_callers_finished_tasks,
);

async fn listed(server: &Server, query: &str, headers: &[(&str, &str)]) -> Vec<Value> {
    let (mut tasks, mut token) = (Vec::new(), String::new());
    loop {
        let path = format!("/@a2ad/tasks?pageSize=2&pageToken={token}&{query}");
        let page = get(server, &path, headers).await.json();
        tasks.extend(page["tasks"].as_array().expect(&path).iter().cloned());
        token = page["nextPageToken"].as_str().unwrap().to_owned();
        if token.is_empty() {
            assert_eq!(page["totalSize"], tasks.len(), "{query}");
            return tasks;
        }
    }
}

async fn the_listing_merges_every_owner_in_order(setup: Setup) {
    let launch = with_operator(Launch::on(setup)).file("a2ad.toml", "[agents.one]\n[agents.two]");
    let server = launch.start(&["--config", "a2ad.toml"]);
    let (ann, bob) = ann_and_bob(&server);
    let (mut random, mut sent) = (fastrand::Rng::with_seed(7), Vec::new());
    for number in 0..16 {
        let (caller, client) = random.choice([("ann", &ann), ("bob", &bob)]).unwrap();
        let agent = random.choice(["one", "two"]).unwrap();
        let context = random.choice(["red", "blue"]).unwrap();
        let title = format!(
            "{} {number}",
            random.choice(["echo", "ask", "fail"]).unwrap()
        );
        let mut request = say(&title);
        request["tenant"] = agent.into();
        request["message"]["contextId"] = context.into();
        let task = client.send(request).await.unwrap();
        let row = json!({"id": id(&task), "title": title, "agent": agent, "caller": caller,
            "contextId": context, "status": task["status"]["state"]});
        sent.insert(0, row);
    }
    ann.call("SendMessage", say("reply no task")).await.unwrap();

    let everyone = [AS_OLGA, ALL];
    for (headers, query, tests) in [
        (&everyone[..], "", &[][..]),
        (&everyone, "agent=two", &[("agent", "two")]),
        (&everyone, "caller=bob", &[("caller", "bob")]),
        (&everyone, "contextId=red", &[("contextId", "red")]),
        (
            &everyone,
            "status=TASK_STATE_FAILED",
            &[("status", "TASK_STATE_FAILED")],
        ),
        (&[AS_ANN], "", &[("caller", "ann")]),
        (
            &[AS_ANN],
            "agent=one&contextId=blue",
            &[("caller", "ann"), ("agent", "one"), ("contextId", "blue")],
        ),
        (&[AS_ANN], "agent=three", &[("agent", "three")]),
        (&[AS_OLGA], "", &[("caller", "olga")]),
    ] {
        let matches = |task: &&Value| tests.iter().all(|(field, value)| task[field] == *value);
        let wanted: Vec<_> = sent.iter().filter(matches).collect();
        let found = listed(&server, query, headers).await;
        assert_eq!(found.len(), wanted.len(), "{query}");
        for (found, wanted) in found.iter().zip(wanted) {
            for field in ["id", "title", "agent", "caller", "contextId"] {
                assert_eq!(found[field], wanted[field], "{query}");
            }
            let replica = found["replica"].as_str().unwrap_or_default();
            assert_eq!(
                replica.ends_with(&format!(":{}", server.pid())),
                headers == everyone
            );
        }
    }
    for query in [
        "status=DONE",
        "pageSize=0",
        "pageSize=x",
        "pageToken=x",
        "caller=%00",
        "agent=%00",
    ] {
        let page = get(&server, &format!("/@a2ad/tasks?{query}"), &everyone).await;
        assert_eq!(page.status, 400, "{query}");
    }
}

async fn a_timeline_has_each_change_of_state(setup: Setup) {
    let server = with_operator(Launch::on(setup)).start(&[]);
    let (ann, _) = ann_and_bob(&server);
    let states = async |task: &Value| {
        let outline = get(&server, &format!("/@a2ad/tasks/{}", id(task)), &[AS_ANN])
            .await
            .json();
        let steps = outline["timeline"].as_array().unwrap();
        assert!(steps.is_sorted_by_key(|step| step["timestamp"].as_str().unwrap()));
        let names: Vec<_> = steps
            .iter()
            .map(|step| step["state"].as_str().unwrap())
            .collect();
        names.join(" ").replace("TASK_STATE_", "")
    };
    assert_eq!(
        states(&ann.run("chunks 3").await).await,
        "SUBMITTED WORKING COMPLETED"
    );
    let task = ann.run("ask").await;
    assert_eq!(states(&task).await, "SUBMITTED WORKING INPUT_REQUIRED");
    ann.answer(id(&task), "fail").await.unwrap();
    assert_eq!(
        states(&task).await,
        "SUBMITTED WORKING INPUT_REQUIRED WORKING FAILED"
    );
}

async fn an_erasure_takes_one_callers_finished_tasks(setup: Setup) {
    let server = with_operator(Launch::on(setup)).start(&["--dedupe", "1h"]);
    let (ann, bob) = ann_and_bob(&server);
    let message = say("echo private");
    let finished = ann.send(message.clone()).await.unwrap();
    ann.run("fail").await;
    let (waiting, others) = (ann.run("ask").await, bob.run("echo kept").await);

    let answer = fetch(
        &server,
        "POST /@a2ad/erase",
        &[AS_OLGA, JSON],
        r#"{"caller":"ann"}"#,
    )
    .await;
    assert_eq!(answer.json(), json!({"erased": 2, "left": 1}));
    assert_eq!(
        ann.get(id(&finished)).await.unwrap_err().reason,
        "TASK_NOT_FOUND"
    );
    assert_eq!(ann.get(id(&waiting)).await.unwrap(), waiting);
    assert_eq!(bob.get(id(&others)).await.unwrap(), others);
    for (filter, total) in [
        (json!({}), 1),
        (json!({"statusTimestampAfter": "2020-01-01T00:00:00Z"}), 1),
        (json!({"contextId": finished["contextId"]}), 0),
    ] {
        let page = ann.call("ListTasks", filter).await.unwrap();
        assert_eq!(page["totalSize"].as_i64().unwrap_or(0), total);
    }
    // The receipt has gone too, so the same message is a new one.
    assert_ne!(id(&ann.send(message).await.unwrap()), id(&finished));
}

#[tokio::test]
async fn each_act_is_logged_with_who_did_it_to_whom() {
    let server = with_operator(Launch::new()).start(&["--log-format", "json"]);
    let task = ann_and_bob(&server).0.run("ask").await;
    let task = id(&task);
    let body = r#"{"caller":"ann"}"#;
    for (act, line, body) in [
        ("list", "GET /@a2ad/tasks?caller=ann".to_owned(), ""),
        ("outline", format!("GET /@a2ad/tasks/{task}"), ""),
        ("get", format!("GET /tasks/{task}"), ""),
        ("cancel", format!("POST /tasks/{task}:cancel"), "{}"),
        ("erase", "POST /@a2ad/erase".to_owned(), body),
    ] {
        assert_eq!(
            fetch(&server, &line, &[AS_OLGA, ALL, JSON], body)
                .await
                .status,
            200
        );
        let record = eventually("the act is logged", async || {
            let log = server.log();
            let mut records = log.lines().filter_map(|line| line.parse::<Value>().ok());
            records.find(|record| record["act"] == act)
        })
        .await;
        assert_eq!(
            (&record["operator"], &record["caller"]),
            (&json!("olga"), &json!("ann"))
        );
        assert_eq!(record["task"] == task, line.contains(task));
    }
}

#[tokio::test]
async fn only_an_operator_sees_stderr() {
    let agent = ["--", "sh", "-c", "echo a secret >&2; exec sleep 600"];
    let server = with_operator(Launch::new()).start(&agent);
    let task = ann_and_bob(&server).0.submit(say("go")).await.unwrap();
    let path = format!("/@a2ad/tasks/{task}");
    eventually("the operator sees it", async || {
        let page = get(&server, &path, &[AS_OLGA, ALL]).await;
        page.text.contains("a secret").then_some(())
    })
    .await;
    let own = get(&server, &path, &[AS_ANN]).await;
    assert!(own.status == 200 && !own.text.contains("a secret"));
}

#[tokio::test]
async fn the_console_is_told_only_of_agents_that_the_caller_may_use() {
    let agents = "[agents.open]\n[agents.closed]\nallow-callers = [\"bob\"]";
    let launch = with_operator(Launch::new()).file("a2ad.toml", agents);
    let server = launch.start(&["--config", "a2ad.toml"]);
    for headers in [&[AS_ANN][..], &[AS_ANN, ALL]] {
        let session = get(&server, "/@a2ad/session", headers).await.json();
        assert_eq!(session["agents"].as_array().unwrap().len(), 1);
        assert_eq!(session["agents"][0]["name"], "open");
    }
}

#[test]
fn operators_need_authentication() {
    let output = a2ad()
        .args(["check", "--operators", "olga"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("add --tokens"));
}
