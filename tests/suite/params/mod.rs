//! Tools with arguments: declared parameters, and files by reference.

mod linked;
mod settings;

use crate::support::common::demo::{items, with};
use crate::support::common::*;
use crate::support::fake_acp::Host;
use crate::support::shell::{Shell, note};
use crate::support::{cli, probes};

/// Prints each argument after a NUL, and then its stdin after another.
const SHOW: &str = r#"printf '\0%s' "$@"; printf '\0'; cat"#;

const RESIZE: &str = r#"
[agents.resize]
command = ["sh", "show.sh", "{a2a.param.width}x{a2a.param.scale}", "--as={a2a.param.format}", "{a2a.param.strip}"]

[agents.resize.params.width]
type = "integer"
description = "In pixels."

[agents.resize.params.scale]
default = 0.5

[agents.resize.params.format]
choices = ["png", "jpg"]
default = "png"

[agents.resize.params.strip]
default = false
"#;

fn with_parts(parts: Value) -> Value {
    with(say(""), "message.parts", parts)
}

fn with_data(data: Value) -> Value {
    with_parts(json!([{"data": data}]))
}

/// The arguments that `SHOW` got, and last its stdin.
fn shown(task: &Value) -> Vec<String> {
    let output = text(artifact(task, "output"));
    output.split('\0').skip(1).map(str::to_owned).collect()
}

fn resize(launch: Launch) -> Server {
    let launch = launch.file("a2ad.toml", RESIZE).file("show.sh", SHOW);
    launch.start(&["--config", "a2ad.toml"])
}

on_every_setup!(
    values_and_defaults_reach_the_command_and_bad_ones_make_no_task,
    each_turn_of_a_task_has_the_values_of_its_first_message
);

async fn values_and_defaults_reach_the_command_and_bad_ones_make_no_task(setup: Setup) {
    let server = resize(Launch::on(setup));
    let client = server.client();
    let missing = client.refused(client.send(say("hello")).await, "INVALID_PARAMS");
    for words in ["`width` (integer)", "data part", "--param"] {
        assert!(missing.message.contains(words), "{missing:?}");
    }
    for (data, words) in [
        (json!({"width": "wide"}), "`width` must be an integer"),
        (json!({"width": 1.5}), "`width` must be an integer"),
        (json!({"width": 1e30}), "`width` must be an integer"),
        (json!({"width": true}), "`width` must be an integer"),
        (json!({"width": [1]}), "`width` must be an integer"),
        (json!({"width": -1}), "`width` must not be negative"),
        (json!({"width": 1, "scale": "NaN"}), "must be a number"),
        (json!({"width": 1, "strip": 1}), "must be true or false"),
        (json!({"width": 1, "format": "gif"}), r#""png" or "jpg""#),
        (json!({"width": 1, "hieght": 1}), "`hieght` is unknown"),
        (json!({"width": null}), "needs a value for `width`"),
    ] {
        let failure = client.refused(client.send(with_data(data)).await, "INVALID_PARAMS");
        assert!(failure.message.contains(words), "{failure:?}");
    }
    assert_eq!(client.count_tasks().await, 0);

    let parts = json!([{"text": "hello"}, {"data": {"width": 200, "format": null}}]);
    let task = client.send(with_parts(parts)).await.unwrap();
    assert_eq!(shown(&task), ["200x0.5", "--as=png", "false", "hello\n"]);

    // Data that is no object, or that has a file name, is the program's input as at any agent.
    let all = json!({"width": "9007199254740993", "scale": 1e-7, "format": "jpg", "strip": true});
    let parts = json!([{"data": all}, {"data": {"width": 1}, "filename": "a.json"}]);
    let task = client.send(with_parts(parts)).await.unwrap();
    let expected = [
        "9007199254740993x0.0000001",
        "--as=jpg",
        "true",
        r#"{"width":1}"#,
    ];
    assert_eq!(shown(&task), expected);
}

async fn each_turn_of_a_task_has_the_values_of_its_first_message(setup: Setup) {
    let options = ["--param", "depth:integer", "--param", "tone=dry"];
    let shell = Shell::jsonl(Launch::on(setup), &options);
    let first = shell.request("show first; status input_required '?'");
    let first = with(first, "message.parts", json!([{"data": {"depth": "3"}}]));
    let task = shell.client.send(first).await.unwrap();
    let answer = shell.follow_up(id(&task), "show second; status completed");
    let answer = with(answer, "message.parts", json!([{"data": {"ok": true}}]));
    let task = shell.client.send(answer).await.unwrap();
    for turn in ["first", "second"] {
        let params = &artifact(&task, turn)["parts"][0]["data"]["params"];
        assert_eq!(params["depth"].as_f64(), Some(3.0), "{task}");
        assert_eq!(params["tone"], "dry");
    }
}

#[tokio::test]
async fn an_acp_agent_gets_all_values_after_the_text() {
    let mut host = Host::start(&["--param", "depth:integer=3"]);
    let (mut agent, prompted) = host.begin("c").await;
    assert_eq!(
        prompted.request["params"]["prompt"],
        json!([{"type": "text", "text": "hello"}, {"type": "text", "text": r#"{"depth":3}"#}])
    );
    host.complete(&mut agent, &prompted).await;
}

#[tokio::test]
async fn a_rust_agent_gets_the_values_with_their_types() {
    struct ShowsParams;
    impl a2ad::Agent for ShowsParams {
        async fn run(&self, turn: a2ad::Turn) -> a2ad::Ending {
            let params = turn.params();
            a2ad::Ending::reply(format!("{} {}", params["depth"], params["tone"]))
        }
    }
    let builder = a2ad::Server::builder().option("listen", "127.0.0.1:0");
    let builder = builder.agent("shows", ShowsParams);
    let builder = builder
        .option("param", "depth:integer")
        .option("param", "tone=dry");
    let server = builder.bind().await.unwrap();
    let client = Client::new(Binding::Grpc, &server.local_addr().to_string());
    let serving = server.run(async {
        let task = client.send(with_data(json!({"depth": 3}))).await.unwrap();
        assert_eq!(text(&task["status"]["message"]), r#"3 "dry""#);
    });
    tokio::time::timeout(PATIENCE, serving).await.unwrap();
}

#[tokio::test]
async fn an_awkward_value_is_exactly_one_argument_or_is_refused() {
    #[rustfmt::skip]
    const BITS: &[&str] = &[
        " ", "  ", "\t", "\n", "\r\n", "'", "\"", "\\", "-", "--", "-rf", "{", "}", "{}", "$(id)", "`id`", "$HOME", ";", "*", "=", "é", "🙂",
        "word", "\0", "{a2a.input}", "{a2a.output}", "{a2a.param.a}", "{a2a.param.b}", "{a2a.", "param.b}",
    ];
    let command = [
        "{a2a.param.a}",
        "--b={a2a.param.b}",
        "{a2a.param.b}{a2a.param.a}",
    ];
    let options = ["--param", "a", "--param", "b", "--", "sh", "show.sh"];
    let launch = Launch::new().file("show.sh", SHOW);
    let server = launch.start(&[&options[..], &command].concat());
    let (client, mut run) = (server.client(), 0);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [a, b] = [(); 2].map(|()| {
            String::from_iter((0..random.usize(..5)).map(|_| BITS[random.usize(..BITS.len())]))
        });
        let sent = client.send(with_data(json!({"a": a, "b": b}))).await;
        let joined = format!("{b}{a}");
        if a.starts_with('-') || joined.starts_with('-') || joined.contains('\0') {
            client.refused(sent, "INVALID_PARAMS");
            continue;
        }
        let expected = [a, format!("--b={b}"), joined, String::new()];
        assert_eq!(shown(&sent.unwrap()), expected, "seed {seed}");
        run += 1;
    }
    assert!((100..200).contains(&run), "{run} of the values were run");
    assert_eq!(client.count_tasks().await, run);
}

#[tokio::test]
async fn only_the_operators_own_values_may_begin_with_a_dash() {
    let long = "x".repeat(100_001);
    for (declared, arguments, value, expected) in [
        ("v:integer", "-i {}", json!(-5), None),
        ("v:integer", "--by={}", json!(-5), Some("--by=-5")),
        ("v:integer", "-- {}", json!(-9), None),
        ("v:integer", "--level=1 {}", json!(-9), None),
        ("v", "-e {}", json!("-9"), None),
        ("v", "-- {}", json!("-x"), None),
        ("v", "--text={}", json!("-x"), Some("--text=-x")),
        ("v=-l", "{}", json!("-l"), Some("-l")),
        ("v=-l", "{}", json!("-a"), None),
        ("v", "{}-x", json!(""), None),
        ("v", "{}", json!(long), None),
        ("v", "{a2a.output}/{}.png", json!("../up"), None),
    ] {
        let arguments = arguments.replace("{}", "{a2a.param.v}");
        let mut options = vec!["--param", declared, "--", "sh", "show.sh"];
        options.extend(arguments.split(' '));
        let server = Launch::new().file("show.sh", SHOW).start(&options);
        let client = server.client();
        let sent = client.send(with_data(json!({"v": value}))).await;
        match expected {
            Some(expected) => {
                assert_eq!(shown(&sent.unwrap()).iter().nth_back(1).unwrap(), expected)
            }
            None => drop(client.refused(sent, "INVALID_PARAMS")),
        }
    }
}

#[tokio::test]
async fn a_minimum_allows_negative_numbers_down_to_itself() {
    let config = r#"command = ["sh", "show.sh", "-rotate", "{a2a.param.by}"]
        params.by = { type = "integer", minimum = -180 }"#;
    let launch = Launch::new()
        .file("a2ad.toml", config)
        .file("show.sh", SHOW);
    let server = launch.start(&["--config", "a2ad.toml"]);
    let client = server.client();
    let task = client.send(with_data(json!({"by": -180}))).await.unwrap();
    assert_eq!(shown(&task), ["-rotate", "-180", ""]);
    let refusal = client
        .send(with_data(json!({"by": -181})))
        .await
        .unwrap_err();
    assert!(refusal.message.contains("at least -180"), "{refusal:?}");
}

#[tokio::test]
async fn the_card_has_the_schema_and_takes_the_data_part() {
    let launch = Launch::new().file("card.json", r#"{"defaultInputModes": ["image/png"]}"#);
    let server = resize(launch.env("A2AD_CARD", "card.json"));
    let card = probes::get(&server, "/.well-known/agent-card.json", &[]).await;
    let card = card.json();
    let mut extensions = items(&card["capabilities"]["extensions"]).iter();
    let extension = extensions.find(|one| one["uri"] == "urn:a2ad:params:v1");
    let properties = json!({
        "width": {"type": "integer", "description": "In pixels."},
        "scale": {"type": "number", "default": 0.5},
        "format": {"type": "string", "enum": ["png", "jpg"], "default": "png"},
        "strip": {"type": "boolean", "default": false},
    });
    assert_eq!(
        extension.unwrap()["params"],
        json!({"type": "object", "properties": properties, "required": ["width"], "additionalProperties": false})
    );
    let task = server.client().send(with_data(json!({"width": 1}))).await;
    assert_eq!(state(&task.unwrap()), "COMPLETED");
}

#[test]
fn send_sets_parameters_beside_text_or_a_pipe() {
    let server = resize(Launch::new());
    let set = ["send", "--param", "width=007", "--param", "strip=true"];
    let arguments = "\x007x0.5\0--as=png\0true\0";
    assert_eq!(cli::run(&server, &set).text(), arguments);
    let piped = cli::pipe(&server, &set, b"piped");
    assert_eq!(piped.text(), format!("{arguments}piped"));
    for (given, code) in [("width", 2), ("=1", 2), ("width=wide", 6)] {
        let run = cli::run(&server, &["send", "--param", given, "text"]);
        assert_eq!(run.code, code, "{run:?}");
    }
}

#[tokio::test]
async fn a_tool_that_takes_paths_rejects_an_outside_url() {
    let server = Server::start(&["--", "cat", "{a2a.input}"]);
    let url = json!({"url": "https://files.example/a.png"});
    for parts in [json!([url]), json!([{"text": "this one"}, url])] {
        let task = server.client().send(with_parts(parts)).await.unwrap();
        assert_eq!(state(&task), "REJECTED");
        assert!(note(&task).contains("only a URL"), "{task}");
        assert!(task["artifacts"].is_null(), "{task}");
    }
}
