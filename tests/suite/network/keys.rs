//! `--secret`, and the model keys that are secrets by default.

use std::fs;

use super::host::Host;
use super::*;
use crate::support::cli;

const KEY: &str = "sk-real-0123456789abcdef";
/// With the first a request reaches the proxy by its variables, and with the second through the keeper.
const BOTH_WAYS: [&str; 2] = ["any", "none"];

fn trusting(host: &Host) -> Launch {
    let launch = launch().file("host.pem", &host.certificate);
    let path = launch.path("host.pem");
    launch
        .env("SSL_CERT_FILE", path.to_str().unwrap())
        .env("HOST", &host.name)
}

fn with_secret(host: &Host, allowed: &str) -> Shell {
    let secret = format!("KEY={}", host.name);
    shared(
        trusting(host).env("KEY", KEY),
        &["--secret", &secret, "--allow-net", allowed],
    )
}

#[tokio::test]
async fn the_host_gets_the_value_and_the_agent_never_does() {
    for allowed in BOTH_WAYS {
        let host = Host::start().await;
        let shell = with_secret(&host, allowed);
        let script = r#"
            curl -sS -H "x-key: <$KEY>" -H "Host: elsewhere" https://$HOST/ http://$HOST/
            curl -sSi -H "authorization: Bearer $KEY" https://$HOST/quote
            curl -sS -u "me:$KEY" https://$HOST/quote"#;
        let said = output(&shell, script).await;
        assert_eq!(
            host.heard("x-key"),
            [format!("<{KEY}>"), format!("<{KEY}>")]
        );
        assert_eq!(host.heard("host")[0], host.name);
        let basic = "bWU6c2stcmVhbC0wMTIzNDU2Nzg5YWJjZGVm";
        assert_eq!(
            host.heard("authorization"),
            [format!("Bearer {KEY}"), format!("Basic {basic}")]
        );
        assert_eq!(
            said.matches(&format!("Bearer {}", "*".repeat(KEY.len())))
                .count(),
            2,
            "{said}"
        );
        assert!(!said.contains(KEY) && !said.contains(basic) && !shell.server.log().contains(KEY));
    }
}

#[tokio::test]
async fn a_placeholder_is_for_one_host_and_one_process() {
    let (host, other) = (Host::start().await, Host::start().await);
    let shell = with_secret(&host, "any");
    let script = format!(
        r#"curl -sS -o /dev/null -H "x-key: $KEY" http://{}/; echo $KEY $HTTPS_PROXY"#,
        other.name
    );
    let said = output(&shell, &script).await;
    let (placeholder, proxy) = said.split_once(" http://").unwrap();
    assert_eq!(other.heard("x-key"), [placeholder]);
    eventually("the port is closed", async || {
        std::net::TcpStream::connect(proxy).err()
    })
    .await;
    output(
        &shell,
        &format!(r#"curl -sS -H "x-key: {placeholder}" https://$HOST/"#),
    )
    .await;
    assert_eq!(host.heard("x-key"), [placeholder]);
}

#[tokio::test]
async fn no_agent_finds_a_value_in_a_variable_or_a_file() {
    let config = r#"
        [agents.owner]
        command = ["sh"]
        secret = { KEY = "localhost:1", FILED = "localhost:1" }
        env = ["TWIN"]
        [agents.other]
        command = ["sh"]"#;
    let launch = launch()
        .file("a2ad.toml", config)
        .file("filed", KEY)
        .env("TWIN", "kept");
    let launch = launch
        .env("KEY", KEY)
        .env("FILED_FILE", "filed")
        .env("COPY", &format!("Bearer {KEY}"));
    let options = ["--allow-anonymous", "--config", "a2ad.toml"];
    let report = cli::check(&launch, &options);
    assert!(
        report
            .text()
            .contains(r#"secret = ["KEY=localhost:1","FILED=localhost:1"]"#),
        "{report:?}"
    );
    assert!(!report.text().contains(KEY) && !report.stderr.contains(KEY));
    let server = launch.start(&options);
    for (agent, placeholders) in [("owner", 2), ("other", 0)] {
        let mut request = say("env; cat filed /proc/$PPID/environ 2>&1; true");
        request["tenant"] = agent.into();
        let said = printed(&server.client().send(request).await.unwrap());
        assert!(
            !said.contains(KEY) && said.contains("filed: Permission denied"),
            "{said}"
        );
        assert_eq!(said.matches("=a2ad-placeholder-").count(), placeholders);
    }
}

#[tokio::test]
async fn responses_stream_and_websockets_pass() {
    let program = r#"
import http.client, os
host = http.client.HTTPSConnection(os.environ["HOST"])
host.request("GET", "/socket", headers={"connection": "Upgrade", "upgrade": "websocket", "x-key": os.environ["KEY"]})
lines = host.sock.makefile("rb")
print(lines.readline().split()[1].decode())
while lines.readline().strip(): pass
host.sock.sendall(b"echo\n")
print(lines.readline().decode())"#;
    let host = Host::start().await;
    let shell = with_secret(&host, "none");
    assert_eq!(output(&shell, &python(program)).await, "101\necho");
    assert_eq!(host.heard("x-key"), [KEY]);

    let id = shell
        .submit(r#"curl -sSN -H "x-key: $KEY" https://$HOST/stream"#)
        .await;
    assert_eq!(shell.produced(&id, "output").await, "first\n");
    host.go_on.notify_one();
    let is_whole =
        async || (shell.produced(&id, "output").await == "first\nsecond\n").then_some(());
    eventually("the second line", is_whole).await;
}

#[tokio::test]
async fn a_host_that_is_not_trusted_gets_nothing() {
    let host = Host::start().await;
    let shell = shared(
        launch().env("KEY", KEY),
        &["--secret", &format!("KEY={}", host.name)],
    );
    let said = output(
        &shell,
        &format!(r#"curl -sS -H "x-key: $KEY" https://{}/"#, host.name),
    )
    .await;
    assert!(
        said.contains("invalid peer certificate") && host.heard("host").is_empty(),
        "{said}"
    );
    shell.server.logs(&["cannot reach", &host.name]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_rotated_under_load() {
    // Each caller keeps its connection, and goes on until the file `done` has something in it.
    let program = r#"
import http.client, os, concurrent.futures as futures
def call(_):
    host = http.client.HTTPSConnection(os.environ["HOST"])
    while not os.path.getsize("done"):
        host.request("GET", "/", headers={"x-key": os.environ["KEY"]})
        assert host.getresponse().read() == b"hello\n"
print(len(list(futures.ThreadPoolExecutor(8).map(call, range(8)))))"#;
    let (host, key) = (Host::start().await, |number: usize| {
        format!("{KEY}-{number}")
    });
    let launch = trusting(&host)
        .file("key", key(0))
        .file("done", "")
        .env("KEY_FILE", "key");
    let shell = shared(
        launch,
        &[
            "--secret",
            &format!("KEY={}", host.name),
            "--allow-net",
            "none",
        ],
    );
    let (file, next) = (shell.server.path("key"), shell.server.path("key.new"));
    let rotate = async {
        for number in 0..12 {
            match number % 3 {
                0 => fs::write(&file, key(number) + "\n").unwrap(),
                1 => fs::write(&next, key(number))
                    .and_then(|()| fs::rename(&next, &file))
                    .unwrap(),
                _ => fs::remove_file(&file)
                    .and_then(|()| fs::write(&file, key(number)))
                    .unwrap(),
            }
            let uses = || {
                host.heard("x-key")
                    .iter()
                    .filter(|used| **used == key(number))
                    .count()
            };
            eventually("the new key is in use", async || {
                (uses() >= 50).then_some(())
            })
            .await;
        }
        fs::write(shell.server.path("done"), "yes").unwrap();
    };
    let script = python(program);
    assert_eq!(tokio::join!(output(&shell, &script), rotate).0, "8");
    let keys: Vec<_> = (0..12).map(key).collect();
    assert!(host.heard("x-key").iter().all(|used| keys.contains(used)));
}

#[tokio::test]
async fn a_model_key_is_a_secret_for_a_shared_acp_agent_and_only_calls_the_model() {
    let script = r#"
        echo "holds $ANTHROPIC_API_KEY" >&2
        for path in v1/messages v1/sessions/1/messages; do
            curl -sS -d {} -H "x-api-key: $ANTHROPIC_API_KEY" -H "x-other: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/$path >&2
        done
        echo finished >&2"#;
    for (options, is_secret) in [
        (
            &["--allow-anonymous", "--context-dir", "contexts"][..],
            true,
        ),
        (
            &[
                "--allow-anonymous",
                "--context-dir",
                "contexts",
                "--env",
                "ANTHROPIC_API_KEY",
            ],
            false,
        ),
        (&[], false),
    ] {
        let host = Host::start().await;
        let launch = trusting(&host).env("ANTHROPIC_API_KEY", KEY);
        let launch = launch.env("ANTHROPIC_BASE_URL", &format!("http://{}/team", host.name));
        let server =
            launch.start(&[options, &["--mode", "acp", "--", "sh", "-c", script]].concat());
        server.client().send(say("hi")).await.unwrap();
        server.logs(&["finished"]).await;
        assert_eq!(
            host.heard("x-api-key"),
            vec![KEY; if is_secret { 1 } else { 2 }]
        );
        assert_eq!(host.heard("x-other")[0] != KEY, is_secret);
        assert_eq!(!server.log().contains(KEY), is_secret);
        assert_eq!(server.log().contains("allows it for every path"), is_secret);
    }
}

#[tokio::test]
async fn beside_an_acp_agent_only_one_that_names_a_model_key_has_it() {
    let config = r#"
        [agents.coder]
        command = ["cat"]
        mode = "acp"
        [agents.other]
        command = ["sh"]
        [agents.owner]
        command = ["sh"]
        env = ["XAI_API_KEY"]"#;
    let launch = launch()
        .file("a2ad.toml", config)
        .env("ANTHROPIC_API_KEY", KEY)
        .env("COPY", &format!("Bearer {KEY}"))
        .env("XAI_API_KEY", "the-key-of-the-owner");
    let options = "--allow-anonymous --context-dir contexts --config a2ad.toml";
    let server = launch.start(&options.split(' ').collect::<Vec<_>>());
    for (agent, expected) in [("other", "<>"), ("owner", "<the-key-of-the-owner>")] {
        let mut request = say(r#"echo "<$ANTHROPIC_API_KEY$COPY$XAI_API_KEY>""#);
        request["tenant"] = agent.into();
        let task = server.client().send(request).await.unwrap();
        assert_eq!(printed(&task), expected);
    }
}

#[tokio::test]
async fn logins_that_are_stored_take_turns_and_spare_the_operators() {
    // Like Codex, it stores its key and then reads it back. The pause gives another process the time to come between.
    let program = r#"
import json, os, pathlib, sys, time
file, key = pathlib.Path(os.environ["CODEX_HOME"], "auth.json"), os.environ["OPENAI_API_KEY"]
for request in map(json.loads, sys.stdin):
    if request["method"] == "authenticate":
        file.write_text(key)
        time.sleep(0.5)
        assert file.read_text() == key
    result = dict(protocolVersion=1, agentInfo={"name": "codex"}, authMethods=[{"id": "api-key"}], sessionId="s", stopReason="end_turn")
    print(json.dumps(dict(jsonrpc="2.0", id=request["id"], result=result)))"#;
    for (stored, is_kept) in [("a2ad-placeholder-old", false), ("a person's login", true)] {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("auth.json");
        fs::write(&file, stored).unwrap();
        let launch = Launch::new()
            .env("CODEX_HOME", home.path().to_str().unwrap())
            .env("OPENAI_API_KEY", KEY);
        let options = [
            "--secret",
            "OPENAI_API_KEY=localhost:1",
            "--sandbox=off",
            "--mode",
            "acp",
        ];
        let server = launch.start(&[&options[..], &["--", "python3", "-c", program]].concat());
        let client = server.client();
        let (one, other) = tokio::join!(client.send(say("hi")), client.send(say("hi")));
        for task in [one.unwrap(), other.unwrap()] {
            assert_eq!(state(&task), "COMPLETED", "{task:#}");
        }
        assert_eq!(fs::read_to_string(&file).unwrap() == stored, is_kept);
    }
}

#[test]
fn a_secret_cannot_be_expanded_into_another_variable() {
    let config = r#"
        command = ["cat"]
        secret = { KEY = "localhost:1" }
        env = { AUTHORIZATION = "Bearer ${KEY}" }"#;
    let launch = launch().file("a2ad.toml", config).env("KEY", KEY);
    let run = cli::check(&launch, &["--config", "a2ad.toml"]);
    assert!(
        run.code != 0 && run.stderr.contains("the real value of KEY"),
        "{run:?}"
    );
}

#[test]
fn a_bad_secret_stops_the_start_and_is_not_quoted() {
    let launch = launch()
        .env("KEY", KEY)
        .env("LINES", "a\nb")
        .env("GONE_FILE", "gone");
    let launch = launch
        .env("OPENAI_API_KEY", KEY)
        .env("OPENAI_BASE_URL", "http://model.test/v1");
    for (options, words) in [
        (format!("--secret {KEY}"), "write NAME=HOST"),
        (format!("--secret KEY=https://{KEY}"), "with no scheme"),
        ("--secret KEY=*.example.com".into(), "name a host"),
        ("--secret KEY=localhost".into(), "name the port"),
        ("--secret UNSET=a.test".into(), "set UNSET, or UNSET_FILE"),
        ("--secret LINES=a.test".into(), "one line"),
        ("--secret GONE=a.test".into(), "cannot read"),
        (
            "--secret KEY=a.test --env KEY".into(),
            "remove one of the two",
        ),
        (
            "--secret KEY=a.test --env HTTPS_PROXY=socks5://localhost:1".into(),
            "SOCKS",
        ),
        (
            "--allow-anonymous --context-dir contexts --mode acp".into(),
            "--env OPENAI_API_KEY",
        ),
    ] {
        let options: Vec<_> = options.split(' ').chain(["--", "cat"]).collect();
        let run = cli::check(&launch, &options);
        assert!(
            run.code != 0 && run.stderr.contains(words) && !run.stderr.contains(KEY),
            "{run:?}"
        );
    }
}

#[tokio::test]
async fn a_secret_turns_the_sandbox_on_for_a_single_user_too() {
    let launch = launch().file("filed", KEY).env("KEY_FILE", "filed");
    let shell = Shell::text(launch, &["--secret", "KEY=localhost:1"]);
    assert!(
        output(&shell, "cat filed 2>&1; true")
            .await
            .contains("Permission denied")
    );
}

#[tokio::test]
async fn a_shared_acp_agent_inherits_only_the_credentials_that_it_is_given() {
    let script = r#"echo "has <$GH_TOKEN$AWS_SECRET_ACCESS_KEY$DATABASE_URL|$NPM_TOKEN|$MAX_TOKENS|$OPENCODE_PERMISSION>" | tr -d '"' >&2"#;
    for (options, expected) in [
        (
            "--tokens tokens --context-dir contexts --approvers ann",
            "has <|npm|9|{bash:ask,edit:ask}>",
        ),
        ("--tokens tokens --context-dir contexts", "has <|npm|9|>"),
        (
            "--approve deny",
            "has <ghawsdb://ann:word@db|npm|9|{bash:ask,edit:ask}>",
        ),
        ("--workers 1", "has <ghawsdb://ann:word@db|npm|9|>"),
    ] {
        let launch = launch().file("tokens", "ann:ann-secret\n");
        let launch = launch
            .env("GH_TOKEN", "gh")
            .env("AWS_SECRET_ACCESS_KEY", "aws");
        let launch = launch
            .env("DATABASE_URL", "db://ann:word@db")
            .env("NPM_TOKEN", "npm")
            .env("MAX_TOKENS", "9")
            .env("SETTINGS", r#"{"url":"https://a.test","npm":"@a/b"}"#);
        let rest = [
            "--env",
            "NPM_TOKEN",
            "--mode",
            "acp",
            "--",
            "sh",
            "-c",
            script,
        ];
        let server = launch.start(&Vec::from_iter(options.split(' ').chain(rest)));
        server.client().with_token("ann-secret").run("hi").await;
        server.logs(&[expected]).await;
        assert_eq!(
            server.log().contains("does not inherit"),
            options.contains("--tokens")
        );
        assert!(!server.log().contains("SETTINGS"), "{}", server.log());
    }
}

#[cfg(feature = "postgres")]
#[test]
fn a_store_that_agents_could_log_in_to_is_reported() {
    for (login, allowed, is_open) in [
        ("ann", "any", true),
        ("ann:word", "any", false),
        ("ann", "none", false),
    ] {
        let launch = launch().env(
            "A2AD_STORE",
            &format!("postgres://{login}@127.0.0.1:9/tasks"),
        );
        let mut launch = launch.env("PGPASSFILE", "absent");
        launch.command.env_remove("PGPASSWORD");
        let run = cli::check(
            &launch,
            &["--allow-anonymous", "--allow-net", allowed, "--", "cat"],
        );
        assert_eq!(run.stderr.contains("needs no password"), is_open, "{run:?}");
    }
}
