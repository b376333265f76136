//! One agent for several callers: their homes, and the commands that they may use, and the files that they may point to.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::cli;
use crate::support::common::*;
use crate::support::fake_acp::{Fake, Host, SESSION, say_in};
use crate::support::shell::note;

/// Runs each prompt as a script, and answers with what that prints.
const AGENT: &str = r#"
answer() { read -r line && echo "{\"id\":$1,\"result\":$2}"; }
answer 1 '{"protocolVersion":1}'; answer 2 '{"sessionId":"s"}'; id=2
while read -r line; do
  line=${line#*\"text\":\"}; id=$((id + 1))
  said=$( (eval "${line%%\"*}") 2>/dev/null | tr '\n' ' ')
  echo '{"method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"text":"'"$said"'"}}}}'
  echo '{"id":'$id',"result":{"stopReason":"end_turn"}}'
done"#;

fn start(options: &[&str]) -> Server {
    let launch = Launch::new().file(
        "tokens",
        format!("ann:{}\nbob:{}\n", "ann".repeat(8), "bob".repeat(8)),
    );
    std::fs::create_dir_all(launch.path("template/.agent")).unwrap();
    let rest = [
        "--context-dir",
        "contexts",
        "--home",
        "template",
        "--mode",
        "acp",
        "--",
        "sh",
        "-c",
        AGENT,
    ];
    launch
        .file("template/.agent/settings", "set")
        .start(&[options, &rest].concat())
}

async fn run(server: &Server, caller: &str, context: &str, script: &str) -> String {
    let task = server
        .client()
        .with_token(&caller.repeat(8))
        .send(say_in(context, script))
        .await
        .unwrap();
    assert_eq!(state(&task), "COMPLETED", "{task}");
    text(artifact(&task, "output")).trim().to_owned()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_caller_has_a_lasting_home_that_no_other_reads_and_an_erase_removes() {
    let server = start(&["--tokens", "tokens", "--operators", "bob"]);
    let home = run(&server, "ann", "one", "echo secret >~/session; echo $HOME").await;
    assert_eq!(
        run(&server, "ann", "two", "cat ~/session ~/.agent/settings").await,
        "secret set"
    );
    assert_eq!(
        run(
            &server,
            "bob",
            "one",
            &format!("cat ~/session {home}/session ~/.agent/settings")
        )
        .await,
        "set"
    );
    assert_eq!(
        cli::run(&server, &["erase", "ann", "--token", &"bob".repeat(8)]).code,
        0
    );
    assert!(!std::path::Path::new(&home).exists());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn without_names_each_context_has_a_home() {
    let server = start(&["--allow-anonymous"]);
    let home = run(&server, "", "one", "echo secret >~/session; echo $HOME").await;
    assert_eq!(
        run(
            &server,
            "",
            "two",
            &format!("cat ~/session {home}/session ~/.agent/settings")
        )
        .await,
        "set"
    );
}

#[tokio::test]
async fn only_the_named_commands_reach_the_agent() {
    let server = start(&["--allow-anonymous", "--allow-commands", "/compact"]);
    let texts = |texts: &[&str]| texts.iter().map(|text| json!({"text": text})).collect();
    for parts in [
        texts(&["/logout"]),
        texts(&[" \u{feff}/ Config x"]),
        texts(&["$memory"]),
        texts(&["/mcp:server:a/b"]),
        texts(&["", "/log", "out"]),
        texts(&["/", &" ".repeat(5000), "logout"]),
        texts(&["hi", "/logout"]),
        texts(&["/compact", "x"]),
        json!([{"url": "/config model=x"}]),
        json!([{"text": "hi"}, {"url": " /config model=x", "filename": "a.txt"}]),
        json!([{"text": "/"}, {"url": "logout"}]),
        json!([{"text": "/"}, {"data": true}]),
        json!([{"text": "/"}, {"text": "logout"}, {"raw": "AAE=", "mediaType": "image/png"}, {"text": "/a/b"}]),
    ] {
        let mut request = say("");
        request["message"]["parts"] = parts.clone();
        let task = server.client().send(request).await.unwrap();
        assert!(
            state(&task) == "REJECTED" && note(&task).contains("--allow-commands"),
            "{parts:?}: {task}"
        );
    }
    for text in [
        "/compact now",
        "/etc/hosts is wrong",
        "$HOME",
        "say /logout",
    ] {
        run(&server, "", "c", text).await;
    }
}

/// A host whose agent has had its first prompt, and the agent's working folder.
async fn with_session(options: &[&str]) -> (Host, Fake, PathBuf) {
    let mut host =
        Host::start(&[options, &["--context-dir", "contexts", "--sandbox=off"]].concat());
    let task = host.submit("c", "hello").await;
    let capabilities = json!({"promptCapabilities": {"embeddedContext": true}});
    let mut agent = host.initialized(capabilities).await;
    let opened = agent
        .serve("session/new", json!({"sessionId": SESSION}))
        .await;
    let prompted = agent.prompted(task).await;
    host.complete(&mut agent, &prompted).await;
    (host, agent, opened["cwd"].as_str().unwrap().into())
}

async fn block_for(host: &Host, agent: &mut Fake, part: Value) -> Value {
    let mut request = say_in("c", "");
    request["message"]["parts"] = json!([part]);
    let prompted = agent
        .prompted(host.client.submit(request).await.unwrap())
        .await;
    host.complete(agent, &prompted).await;
    prompted.request["params"]["prompt"][0].clone()
}

#[tokio::test]
async fn a_mention_that_leads_out_of_the_working_folder_becomes_plain_text() {
    let (host, mut agent, folder) = with_session(&["--allow-anonymous"]).await;
    std::fs::create_dir(folder.join("src")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    symlink("src", folder.join("code")).unwrap();
    let here = folder.display();
    for wanted in [
        r"see \@~/key.txt",
        r"\@/etc/hosts and \@../a, but @src/a",
        "a\n\\@src/../../a\u{feff}\\@~",
        "見て。\\@~/key.txt",
        "\\@a\u{85}/../../b",
        r#"see \@" ~/my key" and \@"a b/../../c" and \@"open"#,
        r"\@up/a \@up, \@up#L1-2 \@./up",
        &format!(r"\@{here}-other/a \@{here}/../a but @{here}/a"),
        r#"@a.txt @"my notes" @code/a @Override @@ -1 +1 @@ ann@/x from "@/lib" wait @... @"#,
    ] {
        let text = wanted.replace(r"\@", "@");
        let block = block_for(&host, &mut agent, json!({"text": text})).await;
        assert_eq!(block["text"], wanted);
    }

    for (part, wanted) in [
        (json!({"data": ["a @~/key"]}), r#"["a \@~/key"]"#),
        (
            json!({"url": "https://a.example/ @~/key"}),
            r"https://a.example/ \@~/key",
        ),
        (json!({"url": "@~/key"}), r"\@~/key"),
        (json!({"url": "file:///etc/hosts"}), "file:///etc/hosts"),
        (
            json!({"url": "zed://a?path=/etc/hosts"}),
            "zed://a?path=/etc/hosts",
        ),
    ] {
        let block = block_for(&host, &mut agent, part).await;
        assert_eq!(block, json!({"type": "text", "text": wanted}));
    }
    let remote = block_for(&host, &mut agent, json!({"url": "s3://bucket/@a"})).await;
    assert_eq!(remote["type"], "resource_link");

    // A file keeps its bytes.
    let link = block_for(
        &host,
        &mut agent,
        json!({"url": "data:text/plain,see%20@~/key"}),
    )
    .await;
    let url = reqwest::Url::parse(link["uri"].as_str().unwrap()).unwrap();
    let copy = url.to_file_path().unwrap();
    assert_eq!(copy.parent(), Some(&*folder));
    assert_eq!(std::fs::read_to_string(copy).unwrap(), "see @~/key");
}

#[tokio::test]
async fn on_a_server_of_ones_own_mentions_and_links_stay_as_they_are() {
    let (host, mut agent, _) = with_session(&[]).await;
    let block = block_for(&host, &mut agent, json!({"text": "see @~/key.txt"})).await;
    assert_eq!(block["text"], "see @~/key.txt");
    let block = block_for(&host, &mut agent, json!({"url": "file:///etc/hosts"})).await;
    assert_eq!(block["type"], "resource_link");
}
