//! The routes that give the console conversations.

use super::{ALL, AS_ANN, AS_OLGA, ann_and_bob, with_operator};
use crate::support::common::demo::{items, with};
use crate::support::common::*;
use crate::support::probes::*;

on_every_setup!(
    each_conversation_is_listed_once_with_what_needs_attention,
    a_conversation_is_paged_both_ways_in_the_order_of_creation,
    a_child_is_listed_only_by_a_filter,
    an_artifact_has_its_place_among_the_messages,
);

async fn read(server: &Server, path: &str) -> Value {
    let response = get(server, &format!("/@a2ad/{path}"), &[AS_ANN]).await;
    assert_eq!(response.status, 200, "{path}");
    response.json()
}

async fn listed(server: &Server, query: &str) -> Vec<Value> {
    let (mut found, mut token) = (Vec::new(), String::new());
    loop {
        let path = format!("conversations?pageSize=2&pageToken={token}&{query}");
        let page = read(server, &path).await;
        found.extend(items(&page["conversations"]).iter().cloned());
        token = page["nextPageToken"].as_str().unwrap().to_owned();
        if token.is_empty() {
            return found;
        }
    }
}

fn titles<'a>(found: &'a [Value], task: &str) -> Vec<&'a str> {
    let title = |one: &'a Value| one[task]["title"].as_str().unwrap();
    found.iter().map(title).collect()
}

async fn run_in(client: &Client, context: &str, text: &str) -> Value {
    let request = with(say(text), "message.contextId", context);
    client.send(request).await.unwrap()
}

async fn each_conversation_is_listed_once_with_what_needs_attention(setup: Setup) {
    let server = with_operator(Launch::on(setup)).start(&[]);
    let (ann, bob) = ann_and_bob(&server);
    for (context, text) in [
        ("a", "echo a1"),
        ("b", "fail b1"),
        ("a", "ask a2"),
        ("c", "echo c1"),
        ("d", "echo d1"),
        ("b", "echo b2 Żółw"),
        ("a", "echo a3"),
    ] {
        run_in(&ann, context, text).await;
    }
    run_in(&bob, "a", "echo bob's").await;

    let all = listed(&server, "").await;
    assert_eq!(
        titles(&all, "first"),
        ["echo a1", "fail b1", "echo d1", "echo c1"]
    );
    assert_eq!(titles(&all, "current")[..2], ["ask a2", "echo b2 Żółw"]);
    assert_eq!(
        (titles(&all, "last")[0], &all[0]["size"]),
        ("echo a3", &json!(3))
    );
    let failed = listed(&server, "status=TASK_STATE_FAILED").await;
    assert_eq!(titles(&failed, "match"), ["fail b1"]);
    let found = listed(&server, "words=%C5%BC%C3%B3%C5%82w+B2").await;
    assert_eq!(titles(&found, "first"), ["fail b1"]);

    let bobs = "/@a2ad/conversation?agent=demo&contextId=a&caller=bob";
    assert_eq!(get(&server, bobs, &[AS_ANN]).await.status, 403);
    let page = get(&server, bobs, &[AS_OLGA, ALL]).await.json();
    assert_eq!(page["conversation"]["first"]["title"], "echo bob's");
    assert_eq!(page["conversation"]["size"], 1);
}

async fn a_conversation_is_paged_both_ways_in_the_order_of_creation(setup: Setup) {
    let server = with_operator(Launch::on(setup)).start(&[]);
    let (ann, _) = ann_and_bob(&server);
    let mut ids = Vec::new();
    for text in ["echo", "ask", "fail", "echo", "ask", "echo", "echo"] {
        ids.push(id(&run_in(&ann, "long", text).await).to_owned());
    }
    ann.answer(&ids[1], "echo last of all").await.unwrap();
    let path = |rest: &str| format!("conversation?agent=demo&contextId=long&pageSize=3&{rest}");
    for (index, task) in ids.iter().enumerate() {
        for (side, wanted, has_more) in [
            (
                "from",
                &ids[index..ids.len().min(index + 3)],
                index + 3 < ids.len(),
            ),
            ("before", &ids[index.saturating_sub(3)..index], index > 3),
        ] {
            let page = read(&server, &path(&format!("{side}={task}"))).await;
            let got: Vec<_> = items(&page["tasks"]).iter().map(id).collect();
            assert_eq!(got, wanted, "{side} {index}");
            assert_eq!(page["hasMore"], has_more, "{side} {index}");
        }
    }
    let unknown = read(&server, "conversation?agent=demo&contextId=other").await;
    assert_eq!(unknown["conversation"], Value::Null);
    let both = path(&format!("from={0}&before={0}", ids[0]));
    for path in [
        "conversation?agent=demo",
        "conversation?contextId=long",
        &both,
    ] {
        let response = get(&server, &format!("/@a2ad/{path}"), &[AS_ANN]).await;
        assert_eq!(response.status, 400, "{path}");
    }
}

async fn a_child_is_listed_only_by_a_filter(setup: Setup) {
    let config = format!(
        "[agents.lead]\nmay-call = ['demo']\ncommand = [{:?}, 'send', '--agent', 'demo', 'echo part']\n[agents.demo]",
        env!("CARGO_BIN_EXE_a2ad")
    );
    let launch = with_operator(Launch::on(setup)).file("a2ad.toml", config);
    let server = launch.start(&["--config", "a2ad.toml"]);
    let (ann, _) = ann_and_bob(&server);
    let root = ann
        .send(with(say("whole"), "tenant", "lead"))
        .await
        .unwrap();
    assert_eq!(titles(&listed(&server, "").await, "first"), ["whole"]);
    for filter in ["agent=demo", "words=part"] {
        let found = listed(&server, filter).await;
        assert_eq!(titles(&found, "first"), ["echo part"]);
        let parent = json!({"id": id(&root), "agent": "lead"});
        assert_eq!(found[0]["first"]["parent"], parent);
    }
}

async fn an_artifact_has_its_place_among_the_messages(setup: Setup) {
    let script = r#"read turn
        echo '{"type": "artifact", "name": "draft", "text": "1"}'
        echo '{"type": "artifact", "name": "revised", "text": "1"}'
        echo '{"type": "chunk", "name": "log", "text": "1"}'
        echo '{"type": "status", "state": "input_required", "text": "Good?", "wait": true}'
        read answer
        echo '{"type": "artifact", "name": "revised", "text": "2"}'
        echo '{"type": "chunk", "name": "log", "text": "2"}'
        echo '{"type": "status", "state": "completed"}'"#;
    let server =
        with_operator(Launch::on(setup)).start(&["--mode", "jsonl", "--", "sh", "-c", script]);
    let (ann, _) = ann_and_bob(&server);
    let task = ann.run("write").await;
    let path = format!("tasks/{}/order", id(&task));
    let places = |ids: &[&str]| {
        let place = |id| json!({"artifactId": id, "messagesBefore": 1});
        json!({"artifacts": Vec::from_iter(ids.iter().map(place))})
    };
    assert_eq!(
        read(&server, &path).await,
        places(&["draft", "revised", "log"])
    );
    ann.answer(id(&task), "no").await.unwrap();
    assert_eq!(read(&server, &path).await, places(&["draft", "log"]));
    let as_olga = get(&server, &format!("/@a2ad/{path}"), &[AS_OLGA]).await;
    assert_eq!(as_olga.status, 404);
}

#[tokio::test]
async fn a_file_called_output_is_itself_by_every_route_and_only_for_its_owner() {
    let config = r#"
        [agents.make]
        command = ["sh", "-c", "seq 1000; seq 2000 >\"$A2A_OUTPUT_DIR/output\""]
        [agents.count]
        command = ["sh", "-c", "wc -l <\"$0\"", "{a2a.input}"]"#;
    let launch = with_operator(Launch::new()).file("a2ad.toml", config);
    let server = launch.start(&["--config", "a2ad.toml", "--inline-bytes", "2000"]);
    let (ann, _) = ann_and_bob(&server);
    let task = ann.send(with(say("go"), "tenant", "make")).await.unwrap();
    let link = json!([{"url": artifact(&task, "./output")["parts"][0]["url"]}]);
    let request = with(with(say(""), "message.parts", link), "tenant", "count");
    let counted = ann.send(request).await.unwrap();
    assert_eq!(text(artifact(&counted, "output")).trim(), "2000");

    let path = format!("/@a2ad/tasks/{}/artifact?id=.%2Foutput", id(&task));
    for headers in [&[AS_ANN][..], &[AS_OLGA, ALL]] {
        let file = get(&server, &path, headers).await;
        assert_eq!(file.text.lines().count(), 2000);
    }
    assert_eq!(get(&server, &path, &[AS_OLGA]).await.status, 404);
    assert_eq!(get(&server, &path, &[AS_ANN, ALL]).await.status, 403);
    assert_eq!(get(&server, &path, &[]).await.status, 401);
}

async fn markdown(server: &Server, text: &str, is_declared: bool) -> Value {
    let body = json!({"text": text, "isDeclared": is_declared}).to_string();
    let response = fetch(server, "POST /@a2ad/markdown", &[JSON], &body).await;
    response.json()["tree"].clone()
}

fn strings(node: &Value) -> String {
    match node {
        Value::String(text) => text.clone(),
        _ => items(node)[2..].iter().map(strings).collect(),
    }
}

#[tokio::test]
async fn a_guess_at_markdown_keeps_every_character() {
    let server = Server::start(&[]);
    let pieces = r"**|*|`|```|\|\.|&amp;|## |- |1. |> |[a](http://b)|[a]: c|_|~~|<b>|ż|a| |---";
    let mut pieces: Vec<_> = pieces.split('|').collect();
    pieces.extend(["\n", "\n\n", "\r\n", "|", "|a|\n|-|\n", "**b** "]);
    let (mut random, mut guessed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..300 {
        let text: String = (0..20).map(|_| *random.choice(&pieces).unwrap()).collect();
        let tree = markdown(&server, &text, false).await;
        if !tree.is_null() {
            assert_eq!(strings(&tree), text);
            guessed += 1;
        }
    }
    assert!(guessed > 50, "{guessed}");
    for text in [
        "name     size\n----     ----\n**a**    1",
        "run `make` in C:\\work\\.env",
        "# a comment\nrm *.o *.a",
        "File \"__init__.py\", in __main__",
        "2**3**4 and a*b*c",
        "@@ -1 +1 @@\n- a\n- b\n+ c",
    ] {
        assert_eq!(markdown(&server, text, false).await, Value::Null, "{text}");
    }
}

#[tokio::test]
async fn declared_markdown_is_formatted_within_bounds() {
    let server = Server::start(&[]);
    let paragraph = json!(["p", null, ["strong", null, "a"], " ", "<b>", "__init__"]);
    let tree = markdown(&server, "**a** <b>__init__", true).await;
    assert_eq!(tree, json!(["div", null, paragraph]));
    let deep = markdown(&server, &">".repeat(100), true).await.to_string();
    assert_eq!(deep.matches("blockquote").count(), 23);

    let table = |side: usize, end: &str| {
        let rows = format!("a{end}").repeat(side);
        format!("{}{end}{}{end}{rows}", "a|".repeat(side), "-|".repeat(side))
    };
    assert!(markdown(&server, &table(20, "\n"), true).await.is_array());
    let many = format!("{}\n", table(60, "\n")).repeat(100);
    for text in [
        table(600, "\n"),
        table(600, "\r"),
        many,
        ">".repeat(5000),
        format!("a\r{}a", "- ".repeat(1000)),
        format!("{}a", "1.\t+ > ".repeat(500)),
        String::from_iter((0..100).map(|depth| format!("{}- a\n", "\t".repeat(depth)))),
        "*a* ".repeat(50_000),
    ] {
        assert_eq!(markdown(&server, &text, true).await, Value::Null);
    }
}
