//! However large a request or a task is, a call keeps little of it and gives a short result.

use super::*;

/// An agent that writes `line`, and then completes with the line that it gets.
fn writer(line: &Value) -> Server {
    let script = r#"read -r turn; cat line.json; read -r line; echo '{"type":"status","state":"completed","data":'"$line"'}'"#;
    let launch = Launch::new().file("line.json", format!("{line}\n"));
    let agent = [
        "--name", "demo", "--mode", "jsonl", "--", "sh", "-c", script,
    ];
    launch.start(&agent)
}

/// An agent whose result is one artifact with these parts.
fn maker(parts: Vec<Value>, options: &[&str]) -> Server {
    let artifact = json!({"type": "artifact", "name": "files", "parts": parts});
    let lines = format!(
        "{artifact}\n{}\n",
        json!({"type": "status", "state": "completed"})
    );
    let agent = [
        "--name",
        "demo",
        "--mode",
        "jsonl",
        "--",
        "sh",
        "-c",
        "read -r turn; cat lines",
    ];
    Launch::new()
        .file("lines", &lines)
        .start(&[options, &agent].concat())
}

#[tokio::test]
async fn a_request_counts_with_its_meta_and_only_until_its_task_is_stored() {
    let server = Server::start(&["--max-buffered-bytes=2MiB", "--max-request-bytes=2MiB"]);
    let session = Session::open(&server, json!({})).await;
    let hold = |id, meta: Value| {
        let params =
            json!({"name": "demo", "arguments": {"message": "hold"}, "_meta": {"x": meta}});
        message(Some(id), "tools/call", params)
    };
    let mut calls = Vec::new();
    for id in 1..=3 {
        calls.push(session.post(hold(id, "x".repeat(1_500_000).into())).await);
        until_streams(&server, id.into()).await;
    }

    // A blocking send keeps its share, which leaves no room for what these few bytes decode to.
    let (client, mut send) = (server.client(), say("hold"));
    send["metadata"] = json!({"x": "x".repeat(500_000)});
    let refused = async {
        eventually("the send is stored", async || {
            let page = probes::get(&server, "/tasks?historyLength=0", &[])
                .await
                .json();
            (page["totalSize"] == 4).then_some(())
        })
        .await;
        session
            .post(hold(4, vec![json!({"a": 1}); 20_000].into()))
            .await
    };
    tokio::select! {
        ended = client.send(send) => panic!("{ended:?}"),
        refused = refused => assert_eq!(refused.0.status(), 429),
    }
}

#[tokio::test]
async fn a_long_id_is_neither_kept_nor_repeated() {
    let server = Server::start(&[]);
    let long = "x".repeat(1_000_000);
    let asked = new_call(&server, json!({"arguments": {"message": "ask"}}));
    let state = asked.await.result().await["requestState"].clone();
    let mut fields = Vec::from_iter(state.as_str().unwrap().split('/'));
    fields[2] = &long;
    for params in [
        json!({"arguments": {"taskId": long}}),
        json!({"requestState": fields.join("/"), "inputResponses": {"question": reply("cancel", "")}}),
    ] {
        let result = new_call(&server, params).await.result().await;
        assert_eq!(result["isError"], true);
        assert!(result.to_string().len() < 2000);
    }

    let call = json!({"jsonrpc": "2.0", "id": long, "method": "SendStreamingMessage", "params": say("echo a")});
    let page = probes::fetch(&server, "POST /", &[JSON], &call.to_string()).await;
    assert_eq!(page.json()["error"]["code"], -32600);
    assert!(page.text.len() < 2000);
}

#[tokio::test]
async fn a_batch_lists_the_tools_only_once() {
    let server = Server::start(&[]);
    let list = |id| message(Some(id), "tools/list", json!({}));
    let session = Session::none(&server);
    let twice = session.post(json!([list(1), list(2)])).await;
    assert_eq!(twice.0.status(), 400);
    let once = json!([list(1), message(Some(2), "ping", json!({}))]);
    let responses = session.post(once).await.next().await.unwrap();
    assert_eq!(responses[0]["result"]["tools"][0]["name"], "demo");
    assert_eq!(responses[1]["id"], 2);
}

#[tokio::test]
async fn thousands_of_files_give_a_short_result_and_a_bounded_list() {
    let file = |index| json!({"text": "a", "filename": format!("{index}.txt")});
    let server = maker(
        (0..20_000).map(file).collect(),
        &["--max-request-bytes=1MiB"],
    );
    let session = Session::open(&server, json!({})).await;
    let result = session.call("demo", json!({"message": "go"})).await;
    let blocks = result["content"].as_array().unwrap();
    assert_eq!(
        blocks
            .iter()
            .filter(|one| one["type"] == "resource")
            .count(),
        100
    );
    assert!(last_words(&result).contains("and more, each at"));
    assert!(result.to_string().len() < 30_000);

    let path = format!("/@a2ad/files/demo/{}", task_id(&result));
    let refusal = probes::get(&server, &path, &[]).await.json();
    assert_eq!(
        refusal["error"]["details"][0]["reason"],
        "REQUEST_TOO_LARGE"
    );
}

#[tokio::test]
async fn a_large_result_arrives_whole_in_a_stream_and_in_a_batch() {
    let content = "QUJD".repeat(150_000);
    let server = maker(vec![json!({"raw": content, "filename": "a.bin"})], &[]);
    let session = Session::none(&server);
    let result = session.call("demo", json!({"message": "go"})).await;
    assert!(result["content"][1]["resource"]["blob"] == content);
    let params = json!({"name": "demo", "arguments": {"taskId": task_id(&result)}});
    let read = |id| message(Some(id), "tools/call", params.clone());
    let mut batch = session.post(json!([read(1), read(2)])).await;
    for _ in 0..2 {
        assert!(batch.news().await.unwrap()["result"] == result);
    }
}

#[tokio::test]
async fn thousands_of_options_give_a_short_form_and_the_last_can_still_deny() {
    let options = (1..20_000).map(|index| json!({"id": format!("option-{index}")}));
    let options = Vec::from_iter(options.chain([json!("deny")]));
    let question = json!({"type": "status", "state": "input_required", "text": "Which?", "wait": true, "data": {"options": options}});
    let server = writer(&question);
    let asked = new_call(&server, json!({"arguments": {"message": "ask"}}));
    let asked = asked.await.result().await;
    let form = &asked["inputRequests"]["question"]["params"];
    assert_eq!(
        form["requestedSchema"]["properties"]["answer"],
        json!({"type": "string", "title": "Answer"})
    );
    let words = form["message"].as_str().unwrap();
    assert!(words.ends_with("option-20, and 19980 more."), "{words}");

    let result = new_reply(&server, &asked, "decline", "").await;
    let task = server.client().get(task_id(&result)).await.unwrap();
    assert_eq!(
        task["status"]["message"]["parts"][0]["data"]["text"],
        "deny"
    );
}
