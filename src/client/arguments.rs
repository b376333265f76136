//! The client commands' command line.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

const EXIT_CODES: &str = "Exit codes: 0 completed, 1 failed, 2 usage, 3 rejected, 4 canceled, \
    5 waits for input or authorization, 6 the call failed, \
    7 completed, but the program's own exit code was not 0.";

pub fn commands() -> [Command; 7] {
    let id = || Arg::new("id").value_name("TASK_ID").required(true);
    let all = || switch("all", "As an operator, reach every caller's tasks");
    let output = || {
        [
            path("save", "DIR", "Save each artifact as a file in this folder"),
            switch("quiet", "Show no progress").short('q'),
        ]
    };
    let stream = || {
        let help = "Print text as it arrives, even though the agent may later replace it; by default on only at a terminal";
        option("stream", "on|off", help)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("on")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    };
    let words = Arg::new("text")
        .value_name("TEXT")
        .num_args(0..)
        .help("The message. With `-`, or with no text and no file, it is read from stdin");
    let limit = || {
        option("limit", "N", "The most tasks to print").value_parser(value_parser!(u32).range(1..))
    };
    let filters = || {
        [
            option(
                "state",
                "STATE",
                "Only tasks in this state, such as working",
            ),
            option("context", "ID", "Only tasks in this context"),
            option(
                "since",
                "TIME",
                "Only tasks that last changed since then, such as 2h or 2026-01-31",
            ),
            option(
                "reason",
                "REASON",
                "Only tasks that ended for this reason, such as exit",
            ),
            all(),
            option("caller", "NAME", "Only this caller's tasks").requires("all"),
        ]
    };
    [
        command("send", "Send a message, and print the answer")
            .arg(words)
            .arg(path("file", "FILE", "Attach a file; may be repeated").action(ArgAction::Append))
            .arg(
                option(
                    "from",
                    "TASK[/ARTIFACT]",
                    "Attach an earlier task's artifacts without downloading them; may be repeated",
                )
                .action(ArgAction::Append),
            )
            .arg(
                option("param", "KEY=VALUE", "Set one of the agent's parameters; may be repeated")
                    .action(ArgAction::Append)
                    .conflicts_with("task"),
            )
            .arg(option(
                "task",
                "ID[@TIME]",
                "Answer this task's question. With @TIME, answer only the question whose status has that timestamp",
            ))
            .arg(option("context", "ID", "Start the task in this context"))
            .arg(
                option(
                    "refine",
                    "TASK",
                    "Start a task that follows up on this one, in its context",
                )
                .conflicts_with_all(["task", "context"]),
            )
            .arg(option(
                "id",
                "ID",
                "The message's id. Sending the same id again returns the same task, for as long as the server keeps it",
            ))
            .arg(switch(
                "outlive",
                "When an agent sends this, let the new task go on after that agent's own task has ended",
            ))
            .arg(
                switch(
                    "wait",
                    "If the agent asks a question, wait until someone else has answered it",
                )
                .conflicts_with("detach"),
            )
            .arg(switch("detach", "Print the task's id, and do not wait").conflicts_with("save"))
            .arg(stream())
            .args(output())
            .after_help(format!(
                "Ctrl-C, SIGTERM and SIGHUP cancel the task.\n{EXIT_CODES}"
            )),
        command("get", "Print a task's answer so far, and its state")
            .args([id(), all()])
            .arg(switch("tree", "List the task and its descendants instead").conflicts_with("save"))
            .args(output())
            .after_help(EXIT_CODES),
        command("list", "List tasks, newest first")
            .args(filters())
            .arg(
                switch(
                    "approvals",
                    "Only tasks that wait for your approval, including those of other callers",
                )
                .conflicts_with_all(["all", "reason"]),
            )
            .arg(limit().default_value("50")),
        command("export", "Print whole tasks as lines of JSON, newest first")
            .args(filters())
            .arg(limit()),
        command("watch", "Follow a task to its end")
            .args([id(), all(), stream()])
            .args(output())
            .after_help(EXIT_CODES),
        command("cancel", "Cancel a task, and wait until it has stopped").args([id(), all()]),
        command("erase", "As an operator, remove a caller's finished tasks")
            .arg(Arg::new("caller").value_name("CALLER").required(true)),
    ]
}

#[rustfmt::skip]
fn command(name: &'static str, about: &'static str) -> Command {
    let connection = [
        option("addr", "ADDRESS", "HOST:PORT, or the URL of a server or an agent; by default A2AD_CLIENT_ADDR, or 127.0.0.1:50051"),
        option("agent", "NAME", "The agent, on a server that has several; by default its first, or the one that has the named task"),
        option("token", "TOKEN", "A bearer token; by default A2AD_CLIENT_TOKEN"),
        option("header", "NAME:VALUE", "Another header to send; may be repeated").action(ArgAction::Append),
        switch("tls", "Use TLS, as an https:// address and the other TLS options also do"),
        path("tls-ca", "FILE", "Trust these authorities, in PEM, instead of the system's"),
        path("tls-cert", "FILE", "A client certificate, in PEM").requires("tls-key"),
        path("tls-key", "FILE", "The private key for --tls-cert, in PEM").requires("tls-cert"),
        option("tls-name", "NAME", "The name that the server's certificate must have; by default the host"),
    ];
    Command::new(name)
        .about(about)
        .arg(switch("json", "Print JSON instead of text"))
        .args(connection.map(|argument| argument.help_heading("Connection")))
}

fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name)
        .long(name)
        .help(help)
        .action(ArgAction::SetTrue)
}

fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

fn path(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    option(name, value, help).value_parser(value_parser!(PathBuf))
}

/// A command that reaches the same server and agent, for a person to run. It shows no credential.
pub fn hint(arguments: &ArgMatches, command: &str, rest: &str) -> String {
    let mut words = vec![format!("a2ad {command}")];
    let mut secrets = Vec::new();
    for name in [
        "addr", "agent", "token", "header", "tls-ca", "tls-cert", "tls-key", "tls-name",
    ] {
        for value in arguments.get_raw(name).into_iter().flatten() {
            let value = value.to_string_lossy();
            let is_public =
                !matches!(name, "token" | "header") || value.to_lowercase().starts_with("a2a-");
            match shlex::try_quote(&value) {
                Ok(quoted) if is_public => words.push(format!("--{name} {quoted}")),
                _ => secrets.push(format!("--{name}")),
            }
        }
    }
    words.extend(arguments.get_flag("tls").then(|| "--tls".to_owned()));
    words.push(rest.to_owned());
    if !secrets.is_empty() {
        secrets.dedup();
        words.push(format!(" # with your {} again", secrets.join(" and ")));
    }
    words.join(" ")
}

/// Empty if the argument was not given.
pub fn text<'a>(arguments: &'a ArgMatches, name: &str) -> &'a str {
    arguments.get_one::<String>(name).map_or("", String::as_str)
}
