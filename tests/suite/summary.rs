//! The summary that `a2ad check` prints.

use std::fs;
use std::net::TcpListener;

use crate::support::cli;
use crate::support::common::*;

struct Summary(String);

impl Summary {
    /// The server's folder is written as `.`.
    fn of(launch: &Launch, options: &[&str]) -> Self {
        let run = cli::summary(launch, options);
        assert_eq!(run.code, 0, "{}", run.stderr);
        let folder = launch.path("").canonicalize().unwrap();
        Self(run.text().replace(folder.to_str().unwrap(), "."))
    }

    fn of_file(launch: Launch, config: &str) -> Self {
        let launch = launch.file("tokens", "ann:hunter2\nbob:hunter3");
        Self::of(
            &launch.file("a2ad.toml", config),
            &["--config", "a2ad.toml"],
        )
    }

    #[track_caller]
    fn row(&self, title: &str, label: &str) -> &str {
        let section = (self.0.split("\n\n")).find(|text| text.lines().next() == Some(title));
        let mut lines = section.unwrap_or_default().lines();
        let row = lines.find_map(|line| line.strip_prefix(&format!("  {label:<10} ")));
        row.unwrap_or_else(|| panic!("{title} has no {label:?} in:\n{}", self.0))
    }
}

#[test]
fn a_local_command_is_shown_with_all_the_rights_that_it_has() {
    let summary = Summary::of(
        &Launch::new(),
        &["--name", "a", "--", "/bin/sh", "-c", "ls\nwc -l"],
    );
    for (label, text) in [
        ("runs", r"/bin/sh -c 'ls\nwc -l'"),
        ("callers", "anyone on this machine"),
        ("works in", "."),
        (
            "sandbox",
            "off, so it reads and writes everything that the server's user can",
        ),
        ("reaches", "any address, private ones included"),
    ] {
        assert_eq!(summary.row("Agent a", label), text);
    }
    assert!(
        summary
            .row("Server", "store")
            .contains("a restart loses all tasks")
    );
    assert!(!summary.0.contains("supportedInterfaces"));
}

#[test]
fn it_says_who_may_call_each_agent() {
    let config = "tokens = 'tokens'
        [agents.open]
        may-call = ['inner', 'anns', 'unused']
        [agents.anns]
        allow-callers = ['ann']
        [agents.both]
        allow-callers = ['ann']
        allow-agents = ['anns', 'planner']
        [agents.planner]
        may-call = ['both']
        [agents.inner]
        allow-agents = ['open']
        [agents.unused]
        allow-agents = ['planner']";
    let summary = Summary::of_file(Launch::new(), config);
    for (agent, callers) in [
        ("open", "every authenticated caller"),
        ("anns", "only ann"),
        (
            "both",
            "only ann; also anyone through these agents: planner",
        ),
        ("inner", "only these agents: open"),
        (
            "unused",
            "no one, because no agent in its allow-agents has it in may-call",
        ),
    ] {
        assert_eq!(summary.row(&format!("Agent {agent}"), "callers"), callers);
    }
    let children = summary.row("Agent open", "may call");
    assert!(
        children.contains("anns (only for those who may call it themselves)"),
        "{children}"
    );
    assert!(children.contains("unused (which refuses"), "{children}");

    let exposed = ["--listen", "0.0.0.0:0", "--allow-anonymous", "--name", "a"];
    let summary = Summary::of(&Launch::new(), &exposed);
    assert_eq!(
        summary.row("Agent a", "callers"),
        "anyone who can reach the server"
    );
}

#[test]
fn forty_agents_take_a_few_lines_each_and_the_odd_one_stands_out() {
    let caller_of = |number: usize| ["ann", "bob"][number % 2];
    let mut config = "tokens = 'tokens'\n".to_owned();
    for number in 10..50 {
        config += &format!("[agents.tool-{number}]\ncommand = ['/bin/echo', '{number}']\n");
        config += &format!("allow-callers = ['{}']\n", caller_of(number));
    }
    let summary = Summary::of_file(Launch::new(), &(config + "sandbox = 'off'"));
    // Five lines for each, and more for the server and the two that are shown in full.
    assert!(summary.0.lines().count() <= 40 * 5 + 25, "{}", summary.0);
    for number in 10..50 {
        let title = format!("Agent tool-{number}");
        assert_eq!(summary.row(&title, "runs"), format!("/bin/echo {number}"));
        assert_eq!(
            summary.row(&title, "callers"),
            format!("only {}", caller_of(number))
        );
        match number {
            10 => assert_eq!(summary.row(&title, "sandbox"), "basic"),
            49 => assert!(summary.row(&title, "sandbox").starts_with("off")),
            _ => assert_eq!(summary.row(&title, "the rest"), "as for tool-10"),
        }
    }
}

#[test]
fn it_names_credentials_and_shows_none() {
    let config = "tokens = 'tokens'
        [agents.tool]
        command = ['/bin/echo', 'postgres://me:hunter2@db/x', '--api-key=hunter2', '--token', 'hunter2', 'last']
        env = ['DB_PASSWORD=hunter2', 'DB_URL=postgres://me:hunter2@db/x']
        secret = { GH_TOKEN = 'api.example.test' }
        [agents.coder]
        command = ['/bin/cat']
        mode = 'acp'
        context-dir = 'contexts'
        [agents.far]
        remote = 'https://far.example.test'
        remote-header = ['authorization:Bearer hunter2']";
    let launch = Launch::new().env("GH_TOKEN", "hunter2-of-github");
    let summary = Summary::of_file(launch.env("XAI_API_KEY", "hunter2-of-the-model"), config);
    assert!(!summary.0.contains("hunter"), "{}", summary.0);
    let command = summary.row("Agent tool", "runs");
    assert!(
        command.ends_with("://***@db/x' --api-key=*** --token *** last"),
        "{command}"
    );
    let readable = summary.row("Agent tool", "variables");
    assert!(readable.contains("DB_PASSWORD, DB_URL"), "{readable}");
    assert!(
        !readable.contains("GH_TOKEN") && !readable.contains("XAI_API_KEY"),
        "{readable}"
    );
    assert_eq!(
        summary.row("Agent tool", "secret"),
        "GH_TOKEN, as a placeholder that works only at api.example.test:443"
    );
    assert!(
        summary
            .0
            .contains("XAI_API_KEY, as a placeholder that works only at api.x.ai:443")
    );
    assert_eq!(summary.row("Agent far", "headers"), "authorization");
}

#[test]
fn a_credential_inside_an_argument_is_hidden_and_the_rest_is_shown() {
    for (given, shown) in [
        ("Authorization: Bearer hunter2", "Authorization: Bearer ***"),
        ("x-api-key:hunter2", "x-api-key:***"),
        (
            "https://a.test/?api_key=hunter2&b=é",
            "https://a.test/?api_key=***&b=é",
        ),
        ("TOKEN=hunter2; rm x", "TOKEN=***; rm x"),
        (
            "curl -u me:hunter2 --token \"hunter2\" a",
            "curl -u *** --token \"***\" a",
        ),
        ("TOKEN=$1; tool --key $KEY", "TOKEN=$1; tool --key $KEY"),
    ] {
        let summary = Summary::of(&Launch::new(), &["--name", "a", "--", "/bin/echo", given]);
        let runs = summary.row("Agent a", "runs");
        assert_eq!(runs.replace('\'', ""), format!("/bin/echo {shown}"));
    }
}

#[tokio::test]
#[ignore = "needs Landlock, of Linux 6.12 or later; see .ci/run"]
async fn an_agent_can_do_what_the_summary_says_and_no_more() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [open, shut] = listeners.each_ref().map(|one| one.local_addr().unwrap());
    let mut script = String::new();
    for (name, attempt) in [
        ("manual", "cat manual".to_owned()),
        ("diary", "cat diary".to_owned()),
        ("tokens", "cat tokens".to_owned()),
        ("shared", "echo >shared/new".to_owned()),
        ("here", "echo >new".to_owned()),
        ("home", "echo >~/new".to_owned()),
        ("open", format!("echo >/dev/tcp/127.0.0.1/{}", open.port())),
        ("shut", format!("echo >/dev/tcp/127.0.0.1/{}", shut.port())),
    ] {
        script += &format!("({attempt}) && printf '{name} '\n");
    }
    for (sandbox, possible) in [
        ("basic", "manual diary shared home open "),
        ("strict", "manual shared home open "),
    ] {
        let launch = Launch::new()
            .file("tokens", "ann:a")
            .file("manual", "")
            .file("diary", "");
        fs::create_dir(launch.path("shared")).unwrap();
        let options = format!(
            "--name a --tokens tokens --sandbox={sandbox} --allow-read manual --allow-write shared \
             --allow-net {open} --on-refusal warn -- bash"
        );
        let options = Vec::from_iter(options.split(' '));
        let summary = Summary::of(&launch, &options);
        let row = |label| summary.row("Agent a", label);
        if sandbox == "basic" {
            assert_eq!(
                row("reads"),
                "everything that the server's user can and that is not hidden"
            );
            assert!(row("hidden").contains("./tokens"), "{}", summary.0);
        } else {
            let mut own = row("reads")
                .split(", ")
                .filter(|path| path.starts_with('.'));
            assert_eq!((own.next(), own.next()), (Some("./manual"), None));
        }
        assert_eq!(
            row("writes"),
            "its own temporary folders, its HOME, ./shared (shared by all callers)"
        );
        assert_eq!(row("reaches"), format!("only {open}"));

        let server = launch.start(&options);
        let task = server
            .client()
            .with_token("a")
            .run(&format!("{script}true"))
            .await;
        assert_eq!(text(&task["artifacts"][0]), possible, "{task}");
    }
}
