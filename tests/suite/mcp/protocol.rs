//! Revisions, errors, names and traces.

use super::*;

const OLDEST: &str = "2025-03-26";

#[tokio::test]
async fn bad_input_gets_mcps_errors_and_makes_no_task() {
    let server = Server::start(&[]);
    let session = Session::open(&server, json!({})).await;
    for arguments in [
        json!({}),
        json!({"message": 1}),
        json!({"message": "hi", "task_id": "x"}),
        json!({"taskId": "x"}),
        json!([]),
    ] {
        assert_eq!(session.call("demo", arguments).await["isError"], true);
    }
    let call = |name: &str| {
        message(
            Some(1),
            "tools/call",
            json!({"name": name, "arguments": {"message": "hi"}}),
        )
        .to_string()
    };
    for (header, body, status, code) in [
        (("x", "y"), "{".to_owned(), 400, -32700),
        (("x", "y"), "[]".to_owned(), 400, -32600),
        (("x", "y"), call("other"), 200, -32602),
        (
            ("x", "y"),
            message(Some(1), "prompts/list", json!({})).to_string(),
            200,
            -32601,
        ),
        (("mcp-protocol-version", NEW), call("demo"), 400, -32602),
        (
            ("mcp-protocol-version", "1999-01-01"),
            call("demo"),
            400,
            -32022,
        ),
    ] {
        let page = probes::fetch(&server, "POST /mcp", &[JSON, header], &body).await;
        assert_eq!(
            (page.status, &page.json()["error"]["code"]),
            (status, &json!(code)),
            "{body}"
        );
    }
    assert_eq!(probes::get(&server, "/mcp", &[]).await.status, 405);
    assert_eq!(
        server
            .client()
            .call("ListTasks", json!({}))
            .await
            .unwrap()
            .get("tasks"),
        None
    );
}

#[tokio::test]
async fn the_oldest_revision_has_batches_and_no_links_or_forms() {
    let server = Server::start(&[]);
    let session = Session::in_revision(&server, OLDEST, json!({"elicitation": {}})).await;
    let long = session
        .call("demo", json!({"message": "chunks 1000"}))
        .await;
    assert!(
        long["content"]
            .as_array()
            .unwrap()
            .iter()
            .all(|block| block["type"] == "text")
    );
    assert!(last_words(&long).contains("/artifacts/output"));
    let asked = session.call("demo", json!({"message": "ask"})).await;
    assert!(last_words(&asked).contains("To answer"), "{asked}");

    let hello = message(None, "notifications/initialized", json!({}));
    assert_eq!(session.post(json!([hello])).await.0.status(), 202);
    let ping = message(Some(1), "ping", json!({}));
    let responses = session
        .post(json!([hello, ping, 5]))
        .await
        .next()
        .await
        .unwrap();
    assert_eq!(
        responses[0],
        json!({"jsonrpc": "2.0", "id": 1, "result": {}})
    );
    assert_eq!(responses[1]["error"]["code"], -32600);

    let call = |id, text| {
        message(
            Some(id),
            "tools/call",
            json!({"name": "demo", "arguments": {"message": text}}),
        )
    };
    let mut stream = session
        .post(json!([call(2, "hold"), call(3, "echo hi"), ping]))
        .await;
    assert_eq!(stream.news().await.unwrap()["id"], 1);
    assert_eq!(
        stream.news().await.unwrap()["result"]["content"][0]["text"],
        "hi"
    );
    session.cancel(2).await;
    assert_eq!(stream.news().await, None);

    assert_eq!(
        session.post(vec![ping.clone(); 65].into()).await.0.status(),
        400
    );
    let later = Session::open(&server, json!({})).await;
    assert_eq!(later.post(json!([ping])).await.0.status(), 400);
    let long = later.call("demo", json!({"message": "chunks 1000"})).await;
    assert_eq!(long["content"][1]["type"], "resource_link");
}

#[tokio::test]
async fn long_names_give_short_tools_that_differ() {
    let names = ["a".repeat(48), "a".repeat(63) + "1", "a".repeat(63) + "2"];
    let agent = |name| format!("[agents.{name}]\ncommand = ['echo', '-n', '{name}']\n");
    let launch = Launch::new().file("a2ad.toml", String::from_iter(names.iter().map(agent)));
    let server = launch.start(&["--config", "a2ad.toml"]);
    let session = Session::open(&server, json!({})).await;
    let list = session
        .post(message(Some(1), "tools/list", json!({})))
        .await
        .result()
        .await;
    assert_eq!(list["tools"][0]["name"], names[0]);
    for (index, name) in names.iter().enumerate() {
        let tool = list["tools"][index]["name"].as_str().unwrap();
        assert_eq!(tool.len(), 48);
        for called in [tool, name] {
            let result = session.call(called, json!({"message": "go"})).await;
            assert_eq!(result["content"][0]["text"], *name);
        }
    }
}

#[tokio::test]
async fn the_trace_in_meta_reaches_the_agent_before_the_headers() {
    let server = Server::start(&[
        "--name",
        "a",
        "--",
        "sh",
        "-c",
        "echo -n $TRACEPARENT $TRACESTATE",
    ]);
    let parent = |digit: &str| format!("00-{}-{}-01", digit.repeat(32), digit.repeat(16));
    for (in_meta, expected) in [
        (parent("1"), parent("1") + " a=1"),
        ("bad".into(), parent("2") + " b=2"),
    ] {
        let meta = json!({"traceparent": in_meta, "tracestate": "a=1"});
        let params = json!({"name": "a", "arguments": {"message": "go"}, "_meta": meta});
        let request = probes::request(
            &server,
            "POST /mcp",
            &[JSON, ("traceparent", &parent("2")), ("tracestate", "b=2")],
        );
        let response = request
            .body(message(Some(1), "tools/call", params).to_string())
            .send()
            .await;
        let result = Messages(response.unwrap(), Vec::new()).result().await;
        assert_eq!(result["content"][0]["text"], expected);
    }
}
