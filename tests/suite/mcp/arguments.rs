//! Parameters and files as a tool's arguments.

use super::*;

const AGENTS: &str = r#"
[agents.first]
command = ["sh", "-c", "head -c \"$1\" \"$2\" >\"$A2A_OUTPUT_DIR/start.bin\"", "sh", "{a2a.param.bytes}", "{a2a.input}"]
params.bytes = { type = "integer", description = "How many." }

[agents.show]
command = ["sh", "-c", "cd \"$A2A_INPUT_DIR\"; grep -a '' * /dev/null", "sh", "{a2a.input}"]

[agents.greet]
command = ["echo", "{a2a.param.count}"]
params.count = { default = 1 }
"#;

fn serve(options: &[&str]) -> Server {
    let launch = Launch::new().file("a2ad.toml", AGENTS);
    let launch = launch.file("my notes.txt", "from disk");
    launch.start(&[&["--config", "a2ad.toml"], options].concat())
}

async fn first_tool(server: &Server) -> Value {
    let list = message(Some(1), "tools/list", json!({}));
    Session::none(server).post(list).await.result().await["tools"][0].take()
}

#[tokio::test]
async fn a_results_link_gives_its_file_to_the_next_tool() {
    let server = serve(&[]);
    let tool = first_tool(&server).await;
    let schema = &tool["inputSchema"];
    assert_eq!(schema["required"], json!(["bytes"]));
    let bytes = json!({"type": "integer", "description": "How many."});
    assert_eq!(schema["properties"]["bytes"], bytes);
    assert!(tool["description"].as_str().unwrap().contains("in `files`"));

    let session = Session::open(&server, json!({})).await;
    let file = json!({"name": "a.bin", "base64": "aGVsbG8=", "text": "", "url": ""});
    let arguments = json!({"bytes": 4, "files": [file], "message": "", "taskId": ""});
    let result = session.call("first", arguments).await;
    let (_, url) = last_words(&result).rsplit_once("start.bin at ").unwrap();
    let path = server.path("my notes.txt");
    let files = json!([{"name": "b", "url": url}, {"name": "c", "text": "typed"}, {"path": path}]);
    let shown = session.call("show", json!({"files": files})).await;
    assert_eq!(
        last_words(&shown),
        "b:hell\nc:typed\nmy notes.txt:from disk\n"
    );

    // A client that keeps to the schema repeats a required parameter when it only waits.
    let again = json!({"taskId": task_id(&result), "bytes": 4});
    assert_eq!(session.call("first", again).await, result);
    for arguments in [json!({}), json!({"count": ""}), json!({"count": null})] {
        assert_eq!(last_words(&session.call("greet", arguments).await), "1\n");
    }
}

#[tokio::test]
async fn bad_arguments_are_explained_and_make_no_task() {
    let server = serve(&[]);
    let session = Session::open(&server, json!({})).await;
    let with_file = |file: Value| json!({"bytes": 1, "files": [file]});
    for (arguments, words) in [
        (json!({"message": "x"}), "needs a value for `bytes`"),
        (json!({"bytes": "many"}), "must be an integer"),
        (json!({"byte": 1}), "unknown field `byte`"),
        (with_file(json!({"name": "a"})), "exactly one of"),
        (with_file(json!({"text": "a"})), "has no `name`"),
        (with_file(json!({"text": "a", "url": "b"})), "exactly one"),
        (with_file(json!({"name": "a", "base64": "!"})), "not valid"),
        (
            with_file(json!({"name": "a", "url": "a.png"})),
            "is not a valid URL",
        ),
        (with_file(json!({"path": "a2ad.toml"})), "not absolute"),
        (with_file(json!({"path": server.path("")})), "regular file"),
        (with_file(json!({"path": server.path("no")})), "cannot read"),
    ] {
        let result = session.call("first", arguments).await;
        assert_eq!(result["isError"], true);
        assert!(last_words(&result).contains(words), "{result}");
    }
    assert_eq!(server.client().count_tasks().await, 0);
}

#[tokio::test]
async fn only_a_server_with_one_user_reads_paths() {
    let mut setups = vec![
        &["--allow-anonymous", "--sandbox=off"][..],
        &["--public-url", "https://agents.example"],
    ];
    setups.extend(cfg!(target_os = "linux").then_some(&["--sandbox=basic"][..]));
    for options in setups {
        let server = serve(options);
        assert!(!first_tool(&server).await.to_string().contains("`path`"));
        let (session, path) = (Session::none(&server), server.path("my notes.txt"));
        let url = format!("file://{}", path.display());
        for (file, words) in [
            (json!({"name": "a", "path": path}), "does not read"),
            (json!({"name": "a", "url": url}), "only a URL"),
        ] {
            let result = session.call("show", json!({"files": [file]})).await;
            assert!(last_words(&result).contains(words), "{result}");
        }
    }
}

/// The last words of a call that names a file of the server's by its path.
async fn call_with_path(server: &Server, headers: &[(&str, &str)]) -> String {
    let files = json!([{"path": server.path("my notes.txt")}]);
    let params = json!({"name": "show", "arguments": {"files": files}});
    let request = probes::request(server, "POST /mcp", &[&[JSON][..], headers].concat());
    let request = request.body(message(Some(1), "tools/call", params).to_string());
    let messages = Messages(request.send().await.unwrap(), Vec::new());
    last_words(&messages.result().await).to_owned()
}

#[tokio::test]
async fn no_path_is_read_for_a_web_page() {
    let server = serve(&["--cors-origin", "https://app.example"]);
    assert!(call_with_path(&server, &[]).await.contains("from disk"));
    let words = call_with_path(&server, &[("origin", "https://app.example")]).await;
    assert!(words.contains("only for its own user"), "{words}");
}

/// Only root can start a server as another user. For anyone else, both ends have one user.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_path_is_read_for_another_user_of_the_machine() {
    let launch = Launch::unprivileged().file("a2ad.toml", AGENTS);
    let launch = launch.file("my notes.txt", "from disk");
    let server = launch.start(&["--config", "a2ad.toml"]);
    let expected = if rustix::process::geteuid().is_root() {
        "only for its own user"
    } else {
        "from disk"
    };
    let words = call_with_path(&server, &[]).await;
    assert!(words.contains(expected), "{words}");
}
