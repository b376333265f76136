//! No JSON that a2ad writes holds a character at which some reader would end the line.

use std::fs;

use crate::support::cli::run;
use crate::support::common::*;

const BREAKS: &str = "a\u{2028}b\u{2029}c\u{85}d";
const ESCAPED: &str = r"a\u2028b\u2029c\u0085d";

#[track_caller]
fn assert_escaped(json: &str) {
    assert!(json.contains(ESCAPED), "{json}");
    assert!(!json.contains(['\u{2028}', '\u{2029}', '\u{85}']), "{json}");
}

#[tokio::test]
async fn commands_routes_and_agents_get_escapes() {
    let line = json!({"type": "artifact", "id": "a", "data": {BREAKS: BREAKS}}).to_string();
    let script = "head -n 1 >turn; cat line";
    let launch = Launch::new().file("line", line + "\n");
    let server = launch.start(&["--mode", "jsonl", "--", "sh", "-c", script]);
    let sent = run(&server, &["send", "--json", BREAKS]);
    assert_escaped(sent.text());
    assert_escaped(&fs::read_to_string(server.path("turn")).unwrap());
    let task = sent.json();
    for args in [
        &["export"][..],
        &["list", "--json"],
        &["get", id(&task)],
        &["get", "--json", id(&task)],
        &["watch", "--json", id(&task)],
    ] {
        assert_escaped(run(&server, args).text());
    }
    let http = Client::http().build().unwrap();
    for path in ["tasks/ID", "tasks/ID/artifacts/a", "tasks"] {
        let url = format!(
            "http://{}/{}",
            server.address,
            path.replace("ID", id(&task))
        );
        let response = http.get(url).header("a2a-version", "1.0").send().await;
        assert_escaped(&response.unwrap().text().await.unwrap());
    }
    run(&server, &["send", "--context", "a\u{2028}b", "hi"]);
    let response = http.get(format!("http://{}/@a2ad/tasks", server.address));
    let rows = response.send().await.unwrap().text().await.unwrap();
    assert!(
        rows.contains(r"a\u2028b") && !rows.contains('\u{2028}'),
        "{rows}"
    );
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn an_mcp_client_gets_escapes() {
    let server = Server::start(&["--name", "cat", "--", "cat"]);
    let params = json!({"name": "cat", "arguments": {"message": BREAKS}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    for accepted in ["application/json", "application/json, text/event-stream"] {
        let url = format!("http://{}/mcp", server.address);
        let request = Client::http().build().unwrap().post(url);
        let request = request
            .header("accept", accepted)
            .header("content-type", "application/json");
        let response = request.body(call.to_string()).send().await.unwrap();
        assert_escaped(&response.text().await.unwrap());
    }
}

#[tokio::test]
async fn the_log_gets_escapes() {
    let server = Server::start(&["--log-format", "json", "--", "sh", "-c", "cat >&2"]);
    server.client().run("a\u{2028}b\u{2029}c").await;
    server.logs(&[r"a\u2028b\u2029c"]).await;
    assert!(!server.log().contains(['\u{2028}', '\u{2029}']));
}
