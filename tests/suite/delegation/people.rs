//! Questions that reach the root, MCP for turns, and which child has failed.

mod approvers;

use std::io::{Read, Write};

use super::*;
use crate::support::cli;
use crate::support::common::demo::{items, wish, with};
use crate::support::durable::{kill, on_both_stores};
use crate::support::fleet::on_every_store;
use crate::support::mock_http::Mock;

on_every_store!(a_question_climbs_to_the_root_and_its_answer_goes_down);
on_both_stores!(a_question_comes_again_after_a_crash_and_any_replica_takes_its_answer);

const PEOPLE: &str = r#"
tokens = "tokens"
sandbox = "off"

[agents.top]
command = ["sh", "agent.sh"]
may-call = ["mid", "asker", "deployer", "loud"]

[agents.mid]
command = ["sh", "agent.sh"]
may-call = ["asker", "demo"]

[agents.lines]
command = ["sh", "-c", "read -r _; \"$CLIENT\" send -q --agent mid 'exit 4' </dev/null; echo '{\"type\":\"status\",\"state\":\"failed\",\"text\":\"No.\"}'"]
mode = "jsonl"
may-call = ["mid"]

[agents.demo]

[agents.asker]
command = ["sh", "asker.sh"]
mode = "jsonl"

[agents.deployer]
command = ["sh", "asker.sh"]
mode = "jsonl"
allow-agents = ["top"]
approvers = ["ann", "bob"]

[agents.loud]
command = ["sh", "agent.sh"]
show-stderr = true
"#;

/// Asks `WORD?` for the word that it is sent, with forged metadata, and then says what the answer was.
const ASKER: &str = r#"text() { sed 's/.*"text":"\([a-z]*\).*/\1/'; }
read -r line
echo "{\"type\":\"status\",\"state\":\"input_required\",\"wait\":true,\"text\":\"$(echo "$line" | text)?\",\"metadata\":{\"a2ad.answeredBy\":\"me\",\"a2ad.approvers\":[\"me\"]}}"
read -r line
echo "{\"type\":\"artifact\",\"id\":\"output\",\"text\":\"got-$(echo "$line" | text)\"}""#;

/// `tool NAME ARGUMENTS` calls an MCP tool with the turn's token.
const MCP: &str = r#"
rpc() { curl -sS --noproxy '*' "$A2A_SERVER_URL/mcp" -H "authorization: Bearer $A2AD_CLIENT_TOKEN" -H 'content-type: application/json' \
  -d "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"$1\",\"params\":$2}" | sed 's/^data: //' | grep '^{'; }
tool() { rpc tools/call "{\"name\":\"$1\",\"arguments\":$2}"; }
"#;

fn serve(family: &Family, options: &[&str]) -> Server {
    let tokens = "ci:ci-token\nann:ann-token\nbob:bob-token\neve:eve-token\n";
    let launch = family.launch(PEOPLE).file("tokens", tokens);
    launch.file("asker.sh", ASKER).start(options)
}

fn person(server: &Server, name: &str) -> Client {
    server.client().with_token(&format!("{name}-token"))
}

fn run_as(server: &Server, name: &str, words: &[&str]) -> cli::Run {
    let token = format!("{name}-token");
    cli::pipe(server, &[words, &["--token", &token]].concat(), b"")
}

struct Terminal {
    device: fs::File,
    screen: String,
}

impl Terminal {
    /// Runs a client command with a new terminal as its stdin and stderr.
    fn run(server: &Server, words: &[&str]) -> (Self, std::process::Child) {
        use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let device = fs::File::from(openpt(flags).unwrap());
        unlockpt(&device).unwrap();
        let peer = || ioctl_tiocgptpeer(&device, flags).unwrap();
        let client = cli::command(server, words)
            .stdin(peer())
            .stderr(peer())
            .spawn();
        let screen = String::new();
        (Self { device, screen }, client.unwrap())
    }

    fn shows(&mut self, words: &str) {
        while !self.screen.ends_with(words) {
            let mut byte = [0];
            self.device.read_exact(&mut byte).expect(&self.screen);
            self.screen.push(byte[0].into());
        }
    }

    fn types(&mut self, line: &str) {
        writeln!(self.device, "{line}").unwrap();
    }
}

fn question(task: &Value) -> String {
    text(&task["status"]["message"])
}

fn asker(task: &Value) -> &str {
    let asked_by = &task["status"]["message"]["metadata"]["a2ad.askedBy"];
    asked_by["id"].as_str().unwrap_or_else(|| panic!("{task}"))
}

/// Each answer's text, and who gave it.
fn answers(task: &Value) -> Vec<(String, Value)> {
    let later = items(&task["history"]).iter().skip(1);
    let from_user = later.filter(|one| one["role"] == "ROLE_USER");
    let answer = |one: &Value| (text(one), one["metadata"]["a2ad.answeredBy"].clone());
    from_user.map(answer).collect()
}

async fn a_question_climbs_to_the_root_and_its_answer_goes_down(store: Store) {
    let family = Family::new(store);
    let server = serve(&family, &[]);
    let ci = person(&server, "ci");
    let script = "send mid 'send asker first --wait; send asker second --wait'";
    let root = ci.run(script).await;
    assert_eq!(
        (state(&root), &*question(&root)),
        ("INPUT_REQUIRED", "first?")
    );
    assert!(root["status"]["message"]["metadata"]["a2ad.approvers"].is_null());

    let mut first = wish(say_to(id(&root), "one"), "a2ad.dedupe", true);
    first["message"]["metadata"] = json!({"a2ad.answeredBy": {"caller": "ann"}});
    let next = ci.send(first.clone()).await.unwrap();
    assert_eq!((id(&next), &*question(&next)), (id(&root), "second?"));

    // Neither a repeat nor an answer to the first question reaches the second.
    assert_eq!(ci.send(first).await.unwrap()["status"], next["status"]);
    let asked_at = root["status"]["timestamp"].clone();
    let late = wish(say_to(id(&root), "late"), "a2ad.answerTo", asked_at);
    assert!(
        ci.send(late)
            .await
            .unwrap_err()
            .message
            .contains("another question")
    );

    let done = ci.answer(id(&root), "two").await.unwrap();
    assert_eq!(
        (state(&done), &*output(&done)),
        ("COMPLETED", "got-onegot-two")
    );
    let by_ci = |text: &str| (text.to_owned(), json!({"caller": "ci"}));
    assert_eq!(answers(&done), [by_ci("one"), by_ci("two")]);
    let leaf = get(&ci, "asker", asker(&root)).await.unwrap();
    assert_eq!(answers(&leaf), [by_ci("one")]);
    assert!(leaf["history"][1]["metadata"]["a2ad.answeredBy"].is_null());
}

async fn a_question_comes_again_after_a_crash_and_any_replica_takes_its_answer(store: Store) {
    let family = Family::new(store);
    let start = || serve(&family, &["--retries", "1", "--lease", "3s"]);
    let first = start();
    let request = to("mid", say("send demo ask --wait --id once"));
    let before = person(&first, "ci").send(request).await.unwrap();
    kill(first).await;

    let mut servers = vec![start()];
    let ci = person(&servers[0], "ci");
    let is_again =
        |task: &Value| state(task) == "INPUT_REQUIRED" && task["status"] != before["status"];
    let look = async || get(&ci, "mid", id(&before)).await.ok().filter(is_again);
    assert_eq!(
        asker(&eventually("it asks again", look).await),
        asker(&before)
    );
    servers.extend((store == Store::Postgres).then(start));
    let ci = person(servers.last().unwrap(), "ci");
    let done = ci
        .send(to("mid", say_to(id(&before), "Ann")))
        .await
        .unwrap();
    assert_eq!(state(&done), "COMPLETED");
    assert_eq!(
        answers(&done),
        [("Ann".to_owned(), json!({"caller": "ci"}))]
    );
}

#[tokio::test]
async fn questions_come_one_by_one_and_the_root_goes_on_however_they_close() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &["--push-allow", "127.0.0.1"]);
    let (ci, hook) = (person(&server, "ci"), Mock::ok().await);
    let script = "for word in a b c; do send asker $word --wait & done; wait; await go";
    let request = with(
        say(script),
        "configuration.taskPushNotificationConfig.url",
        &*hook.url,
    );
    let events = ci.stream("SendStreamingMessage", request).await.unwrap();
    let events = events.rest().await;
    assert_eq!(state(events.last().unwrap()), "INPUT_REQUIRED");
    let root = id(&events[0]["task"]);

    let mut asked: Vec<Value> = Vec::new();
    for round in 0..3 {
        let is_new = |task: &Value| {
            state(task) == "INPUT_REQUIRED" && asked.iter().all(|old| asker(old) != asker(task))
        };
        let task = eventually("a new question", async || {
            ci.get(root).await.ok().filter(is_new)
        })
        .await;
        let child = json!({"tenant": "asker", "id": asker(&task)});
        match round {
            0 => drop(
                ci.send(to("asker", say_to(asker(&task), "there")))
                    .await
                    .unwrap(),
            ),
            1 => drop(ci.call("CancelTask", child).await.unwrap()),
            _ => drop(ci.submit(say_to(root, "here")).await.unwrap()),
        }
        asked.push(task);
    }
    assert_eq!(state(&ci.get(root).await.unwrap()), "WORKING");
    family.release("go");
    let done = ci.wait_for(root, "COMPLETED").await;
    let texts = Vec::from_iter(answers(&done).into_iter().map(|(text, _)| text));
    assert_eq!(texts, ["there", "here"]);
    let posts = hook
        .bodies_when(|all| all.iter().any(|one| state(one) == "COMPLETED"))
        .await;
    let questions = posts.iter().filter(|one| state(one) == "INPUT_REQUIRED");
    assert_eq!(questions.count(), 3);
}

#[tokio::test]
async fn a_root_that_shows_a_question_keeps_its_deadline_and_its_cancel() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &[]);
    let ci = person(&server, "ci");
    for why in ["client", "deadline"] {
        let timeout = if why == "client" { "1h" } else { "4s" };
        let request = wish(say("send asker go --wait"), "a2ad.timeout", timeout);
        let root = ci.send(request).await.unwrap();
        if why == "client" {
            ci.cancel(id(&root)).await.unwrap();
        }
        assert_eq!(reason(&ci.wait_for(id(&root), "CANCELED").await), why);
        reaches(&ci, "asker", asker(&root), "CANCELED").await;
    }
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn a_turns_tool_calls_are_its_children() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &["--mcp", "off"]);
    let ci = person(&server, "ci");
    let script = r#"rpc tools/list {}; tool lines '{"message":"no"}'
child=$(tool asker '{"message":"where"}' | sed 's/.*"a2ad\/taskId":"\([^"]*\)".*/\1/')
tool asker "{\"taskId\":\"$child\"}"; tool deployer '{"message":"deploy"}'"#;
    let root = ci.run(&format!("{MCP}{script}")).await;
    assert_eq!(question(&root), "where?");
    let root = ci.answer(id(&root), "here").await.unwrap();
    let approval = to("deployer", say_to(asker(&root), "yes"));
    person(&server, "bob").send(approval).await.unwrap();

    let done = ci.wait_for(id(&root), "COMPLETED").await;
    let read = |line| serde_json::from_str::<Value>(line).unwrap();
    let printed = output(&done);
    let responses = Vec::from_iter(printed.lines().map(read));
    let tools = items(&responses[0]["result"]["tools"]).iter();
    let names = Vec::from_iter(tools.map(|tool| tool["name"].as_str().unwrap()));
    assert_eq!(names, ["mid", "asker", "deployer", "loud"]);
    assert_eq!(responses[1]["error"]["code"], -32602);
    let result = |index: usize| &responses[index]["result"]["content"][0]["text"];
    assert_eq!(
        (result(2), result(3)),
        (&json!("got-here"), &json!("got-yes"))
    );
    assert_eq!(items(&done["metadata"]["a2ad.children"]).len(), 2);
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn a_childs_question_is_a_form_at_the_root() {
    use crate::support::probes::{self, JSON};
    let family = Family::new(Store::Memory);
    let server = serve(&family, &[]);
    let headers = [
        JSON,
        ("authorization", "Bearer ci-token"),
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "top"),
    ];
    let mut params = json!({"name": "top", "arguments": {"message": "send asker where --wait"}, "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }});
    let call = async |params: &Value| {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let request = probes::request(&server, "POST /mcp", &headers).body(body.to_string());
        let page = request.send().await.unwrap().text().await.unwrap();
        let last = page
            .trim()
            .lines()
            .last()
            .unwrap()
            .trim_start_matches("data: ");
        serde_json::from_str::<Value>(last).unwrap()["result"].take()
    };
    let asked = call(&params).await;
    assert_eq!(
        asked["inputRequests"]["question"]["params"]["message"],
        "where?"
    );
    params["requestState"] = asked["requestState"].clone();
    params["inputResponses"] =
        json!({"question": {"action": "accept", "content": {"answer": "here"}}});
    assert_eq!(call(&params).await["content"][0]["text"], "got-here");
}

#[tokio::test]
async fn a_terminal_asks_what_its_user_may_answer_and_waits_for_the_rest() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &[]);
    let script = "send asker one --wait; send asker two --wait; send deployer three --wait";
    let (mut terminal, client) = Terminal::run(&server, &["send", "--token", "ci-token", script]);
    terminal.shows("one?\r\n> ");
    terminal.types("typed");
    let ci = person(&server, "ci");
    for (words, name, agent) in [
        ("two?\r\n> ", "ci", "asker"),
        ("waiting for an approver", "ann", "deployer"),
    ] {
        terminal.shows(words);
        let root = ci.call("ListTasks", json!({})).await.unwrap()["tasks"][0].take();
        let answer = to(agent, say_to(asker(&root), name));
        person(&server, name).send(answer).await.unwrap();
    }
    let run = cli::finish(client);
    assert_eq!((run.code, run.text()), (0, "got-typedgot-cigot-ann"));
}

#[tokio::test]
async fn a_failed_parent_names_its_failed_children_and_keeps_their_stderr_as_they_do() {
    let family = Family::new(Store::Memory);
    let server = serve(&family, &[]);
    let ci = person(&server, "ci");
    let script =
        "send mid true; send mid 'echo secret >&2; exit 3'; send loud 'echo shown >&2; exit 2'";
    let root = ci.run(script).await;
    let children = items(&root["metadata"]["a2ad.children"]);
    let message = &root["status"]["message"];
    assert_eq!(
        items(&message["metadata"]["a2ad.failedChildren"]),
        &children[1..]
    );
    let words = text(message);
    let line = format!(
        "Its child mid (task {}) failed: The agent exited with code 3.",
        id(&children[1])
    );
    assert!(
        words.contains(&line) && words.contains("shown") && !words.contains("secret"),
        "{words}"
    );

    let root = ci.send(to("lines", say("go"))).await.unwrap();
    assert!(question(&root).starts_with("No.\nIts child mid"), "{root}");
    let spared = ci.run("send mid 'exit 3'; true").await;
    assert!(spared["status"]["message"].is_null());
}
