//! Files by reference: `a2ad send --from`, and URL parts with the server's own links.

use super::with_parts;
use crate::support::cli;
use crate::support::common::demo::{items, wish, with};
use crate::support::common::*;

const AGENTS: &str = r#"
[agents.run]
command = ["sh", "-c", "eval \"$(cat)\""]
may-call = ["make", "copy", "sum"]

[agents.make]
command = ["sh", "-c", "cd \"$A2A_OUTPUT_DIR\"; eval \"$(cat)\""]

[agents.copy]
command = ["cp", "{a2a.input}", "{a2a.output}"]

[agents.sum]
command = ["sh", "-c", "cd \"$A2A_INPUT_DIR\"; cksum *", "sh", "{a2a.input}"]
"#;

const ALICE: &str = "alices-long-secret";
const BOB: &str = "bobs-very-long-secret";

fn serve(launch: Launch, options: &[&str]) -> Server {
    let launch = launch.env("CLIENT", env!("CARGO_BIN_EXE_a2ad"));
    let launch = launch.file("tokens", format!("alice:{ALICE}\nbob:{BOB}\n"));
    let launch = launch.file("a2ad.toml", AGENTS);
    launch.start(&[&["--config", "a2ad.toml"], options].concat())
}

async fn make(client: &Client, script: &str) -> String {
    let task = client.send(with(say(script), "tenant", "make")).await;
    id(&task.unwrap()).to_owned()
}

fn link(server: &Server, task: &str, artifact: &str) -> String {
    let address = &server.address;
    format!("http://{address}/make/tasks/{task}/artifacts/{artifact}")
}

fn sum_of(url: &str) -> Value {
    with(with_parts(json!([{"url": url}])), "tenant", "sum")
}

fn on(store: Store) -> Launch {
    let binding = Binding::Grpc;
    Launch::on(Setup { binding, store })
}

#[tokio::test]
async fn a_large_file_passes_through_three_children_in_memory() {
    passes_through_three_children(Store::Memory).await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_large_file_passes_through_three_children_on_sqlite() {
    passes_through_three_children(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn a_large_file_passes_through_three_children_on_postgres() {
    passes_through_three_children(Store::Postgres).await;
}

/// The file is over a request's limit, and with its copy it is over a task's. `TEST_FULL_SIZE=1` runs this with 60 MB and
/// the default limits, which takes a minute.
async fn passes_through_three_children(store: Store) {
    let small = ["--max-request-bytes", "1MB", "--max-task-bytes", "3200kB"];
    let (bytes, limits) = match std::env::var_os("TEST_FULL_SIZE") {
        Some(_) => ("60000000", &[][..]),
        None => ("3000000", &small[..]),
    };
    let server = serve(on(store).env("BYTES", bytes), limits);
    let script = r#"
        step() { task=$("$CLIENT" send --detach "$@" </dev/null) && "$CLIENT" watch -q "$task" >/dev/null; }
        head -c "$BYTES" /dev/urandom >big.bin && cksum big.bin &&
        step --agent make "cp '$PWD/big.bin' ." &&
        step --agent copy --from "$task" &&
        step --agent copy --from "$task/big.bin" &&
        "$CLIENT" send -q --agent sum --from "$task""#;
    let run = cli::run(&server, &["send", "-q", script]);
    assert_eq!(run.code, 0, "{run:?}");
    let output = run.text();
    let (before, after) = output.trim_end().split_once('\n').unwrap();
    assert!(
        before.ends_with(&format!(" {bytes} big.bin")) && before == after,
        "{output}"
    );
}

on_every_setup!(a_link_is_the_callers_own_and_the_task_shows_only_the_link);

async fn a_link_is_the_callers_own_and_the_task_shows_only_the_link(setup: Setup) {
    let server = serve(Launch::on(setup), &["--tokens", "tokens"]);
    let [alice, bob] = [ALICE, BOB].map(|token| server.client().with_token(token));
    let source = make(&alice, "mkdir d; printf hello >'d/a b.txt'").await;
    let url = link(&server, &source, "d%2Fa%20b.txt");
    for url in [url.clone(), url.replace("127.0.0.1", "localhost")] {
        let task = alice.send(sum_of(&url)).await.unwrap();
        assert_eq!(text(artifact(&task, "output")), "3287646509 5 a b.txt\n");
        assert_eq!(task["history"][0]["parts"][0]["url"], url);
    }
    for (client, url) in [
        (&bob, url.clone()),
        (&alice, link(&server, &source, "other")),
        (&alice, format!("{url}?part=1")),
        (&alice, url.replace("/make/", "/copy/")),
    ] {
        let failure = client.refused(client.send(sum_of(&url)).await, "INVALID_PARAMS");
        assert_eq!(failure.field, "message.parts[0].url");
    }
    let at_sum = bob.call("ListTasks", json!({"tenant": "sum"})).await;
    assert!(items(&at_sum.unwrap()["tasks"]).is_empty());

    let outside = url.replace(&server.address, "files.example");
    for url in [
        outside,
        format!("file://{}", server.path("tokens").display()),
    ] {
        assert_eq!(state(&alice.send(sum_of(&url)).await.unwrap()), "REJECTED");
    }
}

#[tokio::test]
async fn a_link_under_the_public_url_is_the_servers_own() {
    let public = "https://agents.example/team";
    let server = serve(Launch::new(), &["--public-url", public]);
    let client = server.client();
    let source = make(&client, "printf hello >a").await;
    let run = cli::run(
        &server,
        &["send", "--agent", "sum", "--from", &format!("{source}/a")],
    );
    assert_eq!(run.text(), "3287646509 5 a\n", "{run:?}");
    for (start, expected) in [
        (public, "COMPLETED"),
        ("https://agents.example", "REJECTED"),
        ("https://agents.example:8443/team", "REJECTED"),
    ] {
        let url = format!("{start}/make/tasks/{source}/artifacts/a");
        let task = client.send(sum_of(&url)).await.unwrap();
        assert_eq!(state(&task), expected, "{url}");
    }
}

#[tokio::test]
async fn a_turn_can_link_only_to_its_own_children() {
    let server = serve(Launch::new(), &[]);
    let stranger = make(&server.client(), "echo secret >a").await;
    let by_link = format!(
        r#"curl -s "$A2A_SERVER_URL/sum/message:send" -H "authorization: Bearer $A2AD_CLIENT_TOKEN" -H content-type:application/json -d '{}'"#,
        sum_of(&format!(
            "'\"$A2A_SERVER_URL\"'/make/tasks/{stranger}/artifacts/a"
        ))
        .to_string()
        .replace("\\\"", "\"")
    );
    let by_from = format!(r#""$CLIENT" send --agent sum --from {stranger} 2>&1"#);
    for script in [by_link, by_from] {
        let task = server.client().run(&script).await;
        let output = text(artifact(&task, "output"));
        assert!(output.contains("there is no task"), "{task}");
    }
}

on_every_setup!(an_accepted_file_outlasts_its_source);

async fn an_accepted_file_outlasts_its_source(setup: Setup) {
    let file = format!(
        "{AGENTS}\n[agents.wait]\nmax-running = 1\ncommand = {}",
        r#"["sh", "-c", "until [ -e go ] || [ ! -e a2ad.toml ]; do sleep 0.02; done; cat"]"#
    );
    let options = ["--config", "a2ad.toml", "--retain", "2s"];
    let server = Launch::on(setup).file("a2ad.toml", file).start(&options);
    let client = server.client();
    let to_wait = |request| with(request, "tenant", "wait");
    client.submit(to_wait(say("first"))).await.unwrap();
    let source = make(&client, "printf kept >a.txt").await;
    let request = to_wait(sum_of(&link(&server, &source, "a.txt")));
    let request = wish(request, "a2ad.dedupe", true);
    let queued = client.submit(request.clone()).await.unwrap();
    let source = json!({"tenant": "make", "id": source});
    let is_purged = async || client.call("GetTask", source.clone()).await.err();
    eventually("the source is purged", is_purged).await;

    assert_eq!(client.submit(request.clone()).await.unwrap(), queued);
    std::fs::write(server.path("go"), "").unwrap();
    let task = client.send(request).await.unwrap();
    assert_eq!(
        (id(&task), &*text(artifact(&task, "output"))),
        (&*queued, "kept")
    );
}

#[tokio::test]
async fn linked_files_are_bounded_and_wait_for_room() {
    let limits = "--max-task-bytes 1MB --max-request-bytes 100kB --max-buffered-bytes 100kB";
    let server = serve(Launch::new(), &Vec::from_iter(limits.split(' ')));
    let client = server.client();
    let source = make(&client, "head -c 900000 /dev/zero >a").await;
    let url = link(&server, &source, "a");
    let sends = (0..8).map(|_| client.send(sum_of(&url)));
    for task in futures_util::future::join_all(sends).await {
        assert!(text(artifact(&task.unwrap(), "output")).ends_with(" 900000 a\n"));
    }
    let twice = with_parts(json!([{"url": url}, {"url": url}]));
    let sent = client.send(with(twice, "tenant", "sum")).await;
    client.refused(sent, "REQUEST_TOO_LARGE");
}

#[tokio::test]
async fn from_gives_all_artifacts_or_one_and_never_an_unfinished_one() {
    let server = serve(Launch::new(), &[]);
    let client = server.client();
    let source = make(&client, "echo 1 >a.json; echo 22 >b; echo 333").await;
    let sizes = |from: &str| {
        let run = cli::run(&server, &["send", "--agent", "sum", "--from", from]);
        let lines = run
            .text()
            .lines()
            .map(|line| line.split_once(' ').unwrap().1);
        (Vec::from_iter(lines).join(", "), run.stderr)
    };
    assert_eq!(sizes(&source).0, "2 a.json, 3 b, 4 output");
    assert_eq!(sizes(&format!("{source}/b")).0, "3 b");
    assert!(
        sizes(&format!("{source}/c"))
            .1
            .contains(r#"it has "output", "#)
    );

    let failed = make(&client, "echo 1; exit 1").await;
    let (given, stderr) = sizes(&failed);
    assert!(
        given == "2 output" && stderr.contains("may be partial"),
        "{stderr}"
    );

    let running = client
        .submit(say("echo start; exec sleep 60"))
        .await
        .unwrap();
    let has_output = async || client.get(&running).await.ok()?.get("artifacts").cloned();
    eventually("it has output", has_output).await;
    assert!(sizes(&running).1.contains("a2ad watch"));
    assert!(
        sizes(&format!("{running}/output"))
            .1
            .contains("still writing")
    );
    client.cancel(&running).await.unwrap();
}

#[tokio::test]
async fn the_link_of_an_artifact_with_dots_in_its_id_survives_a_tidied_path() {
    let server = crate::support::shell::Shell::jsonl(Launch::new(), &["--inline-bytes", "100"]);
    let content = "x".repeat(200);
    for name in ["..", ".", "a/../../b", "./output"] {
        let line = json!({"type": "artifact", "name": name, "text": content});
        let task = server
            .run(&format!("echo '{line}'; status completed"))
            .await;
        let link = task["artifacts"][0]["parts"][0]["url"].as_str().unwrap();
        // Like a proxy, this decodes the slashes, and the client then resolves the dots.
        let (path, query) = link.split_once('?').unwrap();
        let tidied = format!("{}?{query}", path.replace("%2F", "/"));
        let response = Client::http()
            .build()
            .unwrap()
            .get(tidied)
            .send()
            .await
            .unwrap();
        assert_eq!(response.text().await.unwrap(), content, "{name}");
        let run = cli::run(&server.server, &["get", "-q", id(&task)]);
        assert_eq!(run.text().trim(), content, "{name}");
    }
}
