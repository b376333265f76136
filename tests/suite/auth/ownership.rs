//! A task is its caller's alone, and no caller can use up what the others need.

use super::{ALL, AS_ANN, AS_OLGA, ann_and_bob, with_operator, with_tokens};
use crate::support::common::*;
use crate::support::mock_http::Mock;
use crate::support::probes::{JSON, fetch};

on_every_setup!(
    every_rpc_as_the_owner_another_caller_and_no_one,
    every_rpc_as_an_operator,
    every_route_as_the_owner_a_stranger_an_operator_and_no_one,
    references_dedupe_and_supersede_stay_with_the_caller,
    one_caller_cannot_take_every_task_or_stream,
);

const UNKNOWN: &str = "01900000-0000-7000-8000-000000000000";
const UNSUPPORTED: &str = "UNSUPPORTED_OPERATION";

/// Each RPC that names a task, with the owner's error when it is running, interrupted and finished.
fn calls_on(task: &str, url: &str) -> [(&'static str, Value, [&'static str; 3]); 9] {
    let hook = json!({"taskId": task, "id": "hook"});
    [
        ("GetTask", json!({"id": task}), [""; 3]),
        (
            "SubscribeToTask",
            json!({"id": task}),
            ["", "", UNSUPPORTED],
        ),
        (
            "CreateTaskPushNotificationConfig",
            json!({"taskId": task, "id": "hook", "url": url}),
            [""; 3],
        ),
        ("GetTaskPushNotificationConfig", hook.clone(), [""; 3]),
        (
            "ListTaskPushNotificationConfigs",
            json!({"taskId": task}),
            [""; 3],
        ),
        ("DeleteTaskPushNotificationConfig", hook, [""; 3]),
        (
            "SendMessage",
            say_to(task, "ask"),
            [UNSUPPORTED, "", UNSUPPORTED],
        ),
        (
            "SendStreamingMessage",
            say_to(task, "hold"),
            [UNSUPPORTED, "", UNSUPPORTED],
        ),
        (
            "CancelTask",
            json!({"id": task}),
            ["", "", "TASK_NOT_CANCELABLE"],
        ),
    ]
}

async fn every_rpc_as_the_owner_another_caller_and_no_one(setup: Setup) {
    let server = with_tokens(Launch::on(setup)).start(&["--push-allow", "127.0.0.1"]);
    let ((ann, bob), no_one, hook) = (ann_and_bob(&server), server.client(), Mock::ok().await);
    let stages = [
        ("hold", "WORKING"),
        ("ask", "INPUT_REQUIRED"),
        ("echo", "COMPLETED"),
    ];
    for (stage, (words, wanted)) in stages.into_iter().enumerate() {
        let task = ann.submit(say(words)).await.unwrap();
        let context = ann.wait_for(&task, wanted).await["contextId"].take();

        for filter in [json!({}), json!({"contextId": context})] {
            let page = bob.call("ListTasks", filter).await.unwrap();
            assert_eq!(page["totalSize"].as_i64().unwrap_or(0), 0);
            assert_eq!(page["tasks"][0], Value::Null);
        }
        assert_eq!(
            ann.call("ListTasks", json!({})).await.unwrap()["totalSize"],
            stage + 1
        );

        let pairs = calls_on(&task, &hook.url)
            .into_iter()
            .zip(calls_on(UNKNOWN, &hook.url));
        for ((method, request, errors), (_, on_unknown, _)) in pairs {
            let case = format!("{method} on {wanted}");
            let refused = no_one.call(method, request.clone()).await.expect_err(&case);
            assert_eq!(refused.reason, "UNAUTHENTICATED", "{case}");

            let hidden = bob.call(method, request.clone()).await.expect_err(&case);
            let unknown = bob.call(method, on_unknown).await.expect_err(&case);
            assert_eq!(hidden.reason, "TASK_NOT_FOUND", "{case}");
            assert_eq!(
                format!("{hidden:?}").replace(&task, UNKNOWN),
                format!("{unknown:?}"),
                "{case}"
            );

            let own = ann.call(method, request).await;
            assert_eq!(
                own.err().unwrap_or_default().reason,
                errors[stage],
                "{case}"
            );
        }
    }
    for (method, request, error) in [
        ("SendMessage", say("hi"), ""),
        ("SendStreamingMessage", say("hi"), ""),
        ("ListTasks", json!({}), ""),
        ("GetExtendedAgentCard", json!({}), UNSUPPORTED),
    ] {
        assert_eq!(
            no_one
                .call(method, request.clone())
                .await
                .unwrap_err()
                .reason,
            "UNAUTHENTICATED"
        );
        assert_eq!(
            bob.call(method, request)
                .await
                .err()
                .unwrap_or_default()
                .reason,
            error,
            "{method}"
        );
    }
}

async fn every_rpc_as_an_operator(setup: Setup) {
    let server = with_operator(Launch::on(setup)).start(&[]);
    let ((ann, bob), hook) = (ann_and_bob(&server), Mock::ok().await);
    let olga = server.client().with_token("olga-secret");
    let for_all = |client: &Client| client.clone().with_header(ALL.0, ALL.1);
    let stages = [
        ("hold", "WORKING"),
        ("ask", "INPUT_REQUIRED"),
        ("echo", "COMPLETED"),
    ];
    for (stage, (words, wanted)) in stages.into_iter().enumerate() {
        let task = ann.submit(say(words)).await.unwrap();
        ann.wait_for(&task, wanted).await;
        for (method, request, errors) in calls_on(&task, &hook.url) {
            let as_operator = match method {
                "GetTask" | "SubscribeToTask" | "CancelTask" => errors[stage],
                _ => "PERMISSION_DENIED",
            };
            for (client, error) in [
                (for_all(&server.client()), "UNAUTHENTICATED"),
                (for_all(&bob), "PERMISSION_DENIED"),
                (olga.clone(), "TASK_NOT_FOUND"),
                (for_all(&olga), as_operator),
            ] {
                let answer = client.call(method, request.clone()).await;
                assert_eq!(
                    answer.err().unwrap_or_default().reason,
                    error,
                    "{method} on {wanted}"
                );
            }
        }
    }
    let own = olga.call("ListTasks", json!({})).await.unwrap();
    assert_eq!(own["tasks"][0], Value::Null);
}

async fn every_route_as_the_owner_a_stranger_an_operator_and_no_one(setup: Setup) {
    let server = with_operator(Launch::on(setup)).start(&[]);
    let task = ann_and_bob(&server).0.run("echo private").await;
    let as_bob = ("authorization", "Bearer bob-secret");
    let callers: [&[_]; 7] = [
        &[],
        &[ALL],
        &[as_bob],
        &[as_bob, ALL],
        &[AS_ANN],
        &[AS_OLGA],
        &[AS_OLGA, ALL],
    ];
    // Only an answer of `SHOWN` may hold the task's text.
    const SHOWN: u16 = 1200;
    #[rustfmt::skip]
    let routes = [
        //                                      no one    stranger  owner  operator
        ("GET /@a2ad/session",                 [401, 401, 200, 200, 200,   200,   200]),
        ("GET /@a2ad/tasks",                   [401, 401, 200, 403, SHOWN, 200,   SHOWN]),
        ("GET /@a2ad/tasks?caller=ann",        [401, 401, 403, 403, 403,   SHOWN, SHOWN]),
        ("GET /@a2ad/tasks/ID",                [401, 401, 404, 403, SHOWN, 404,   SHOWN]),
        ("GET /tasks/ID/artifacts/output",     [401, 401, 404, 403, SHOWN, 404,   SHOWN]),
        ("GET /@a2ad/tasks/ID/order",          [401, 401, 404, 403, 200,   404,   200]),
        ("GET /@a2ad/tasks/ID/artifact?id=output", [401, 401, 404, 403, SHOWN, 404, SHOWN]),
        ("GET /@a2ad/conversations",           [401, 401, 200, 403, SHOWN, 200,   SHOWN]),
        ("GET /@a2ad/conversations?caller=ann", [401, 401, 403, 403, 403,  SHOWN, SHOWN]),
        ("POST /@a2ad/erase",                  [401, 401, 403, 403, 403,   200,   200]),
    ];
    for (route, statuses) in routes {
        let body = if route.starts_with("POST") {
            r#"{"caller":"ann"}"#
        } else {
            ""
        };
        for (headers, status) in callers.into_iter().zip(statuses) {
            let headers = [headers, &[JSON]].concat();
            let ask = async |id| fetch(&server, &route.replace("ID", id), &headers, body).await;
            let (page, case) = (ask(id(&task)).await, format!("{route} with {headers:?}"));
            assert_eq!(page.status, status % 1000, "{case}");
            assert_eq!(page.text.contains("private"), status == SHOWN, "{case}");
            if page.status != 200 {
                let unknown = ask(UNKNOWN).await.text;
                assert_eq!(page.text.replace(id(&task), UNKNOWN), unknown, "{case}");
            }
        }
    }
}

async fn references_dedupe_and_supersede_stay_with_the_caller(setup: Setup) {
    // It hands its turn back as data, and then waits for input.
    let script =
        r#"read -r turn; printf '{"type":"status","state":"input_required","data":%s}\n' "$turn""#;
    let options = [
        "--dedupe", "1h", "--mode", "jsonl", "--", "sh", "-c", script,
    ];
    let server = with_tokens(Launch::on(setup)).start(&options);
    let (ann, bob) = ann_and_bob(&server);

    let first = say("first");
    let older = ann.send(first.clone()).await.unwrap();
    assert_eq!(id(&ann.send(first.clone()).await.unwrap()), id(&older));
    assert_ne!(id(&bob.send(first).await.unwrap()), id(&older));

    for (client, seen, left_as) in [
        (&bob, Value::Null, "INPUT_REQUIRED"),
        (&ann, json!(id(&older)), "CANCELED"),
    ] {
        let mut request = say("newer");
        request["message"]["contextId"] = older["contextId"].clone();
        request["message"]["referenceTaskIds"] = json!([id(&older)]);
        request["metadata"] = json!({"a2ad.supersede": true});
        let newer = client.send(request).await.unwrap();
        let turn = &newer["status"]["message"]["parts"][0]["data"];
        assert_eq!(
            (&turn["text"], &turn["references"][0]["id"]),
            (&json!("newer"), &seen)
        );
        assert_eq!(state(&ann.get(id(&older)).await.unwrap()), left_as);
    }
}

async fn one_caller_cannot_take_every_task_or_stream(setup: Setup) {
    let server = with_tokens(Launch::on(setup)).start(&["--max-tasks", "4", "--max-streams", "4"]);
    let (ann, bob) = ann_and_bob(&server);
    let mut held = Vec::new();
    for client in [&ann, &bob] {
        for _ in 0..2 {
            let task = id(&client.run("ask").await).to_owned();
            held.push((client.subscribe(&task).await.unwrap(), task));
        }
        let last = &held.last().unwrap().1;
        for refused in [
            client.send(say("ask")).await.unwrap_err(),
            client.subscribe(last).await.unwrap_err(),
        ] {
            assert_eq!(
                (&*refused.reason, refused.has_retry_info),
                ("RESOURCE_EXHAUSTED", true)
            );
        }
    }

    ann.cancel(&held[0].1).await.unwrap();
    let task = ann.run("ask").await;
    eventually("the ended stream's place is free", async || {
        ann.subscribe(id(&task)).await.ok()
    })
    .await;
}

#[tokio::test]
async fn retention_takes_from_the_heaviest_caller() {
    let server = with_tokens(Launch::new()).start(&["--retain-bytes", "1MiB"]);
    let (ann, bob) = ann_and_bob(&server);
    let oldest = bob.run("small").await;
    let mut heavy = Vec::new();
    for _ in 0..12 {
        heavy.push(ann.run(&"x".repeat(100_000)).await);
    }
    let purged = eventually("the first heavy task goes", async || {
        ann.get(id(&heavy[0])).await.err()
    })
    .await;
    assert_eq!(purged.reason, "TASK_NOT_FOUND");
    assert_eq!(ann.get(id(&heavy[11])).await.unwrap(), heavy[11]);
    assert_eq!(bob.get(id(&oldest)).await.unwrap(), oldest);
}
