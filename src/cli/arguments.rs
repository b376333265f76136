//! The command line, made from the table of options.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::config::options::{Level, OPTIONS, Shape, Spec};
use crate::config::sources::{Layer, Setting};

const NOTES: &str = "\
Each option is also an environment variable (--cancel-grace is A2AD_CANCEL_GRACE) and a key in the TOML file (cancel-grace).
A flag overrides a variable, which overrides the file.

A turn is an agent's work on one message. A server is shared if it has authentication or --allow-anonymous.";

/// Exits if the command line cannot be read.
pub fn parse() -> ArgMatches {
    command().try_get_matches().unwrap_or_else(|mut error| {
        let takes_a_command = std::env::args_os()
            .nth(1)
            .is_some_and(|verb| verb == "serve" || verb == "check");
        if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
            && error.kind() == ErrorKind::UnknownArgument
            && takes_a_command
            && !word.starts_with('-')
        {
            let tip =
                format!("the agent's command goes after `--`, as in: a2ad serve -- {word} ...");
            error.insert(
                ContextKind::Suggested,
                ContextValue::StyledStrs(vec![tip.into()]),
            );
        }
        error.exit()
    })
}

pub fn command() -> Command {
    let with_options = |name, about| {
        Command::new(name)
            .about(about)
            .args(OPTIONS.iter().map(argument))
            .args_override_self(true)
            .after_help(NOTES)
    };
    let address = Arg::new("addr")
        .long("addr")
        .value_name("HOST:PORT")
        .help("The server to ask; by default the address in A2AD_LISTEN, or in the file that A2AD_CONFIG names, or else 127.0.0.1:50051");
    let full = Arg::new("full")
        .long("full")
        .action(ArgAction::SetTrue)
        .help("Print every setting with its source, and the agent cards, instead of the summary");
    Command::new("a2ad")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(with_options(
            "serve",
            "Serve a command, the agents in --config, or else the demo agent",
        ))
        .subcommand(with_options(
            "check",
            "Check the settings without starting a server, and summarize what each agent can do",
        ).arg(full))
        .subcommand(
            Command::new("health")
                .about("Exit with 0 if a server is taking requests, and otherwise with 1")
                .arg(address),
        )
        .subcommands(crate::client::commands())
}

fn argument(spec: &Spec) -> Arg {
    let help = match (spec.shape, spec.default) {
        (Shape::Switch, "true") => format!("{} [default: on]", spec.help),
        (Shape::Switch, _) | (_, "") => spec.help.to_owned(),
        (_, default) => format!("{} [default: {default}]", spec.help),
    };
    let argument = Arg::new(spec.name).help(help);
    let flag = argument
        .clone()
        .long(spec.name)
        .help_heading(match spec.level {
            Level::Server => "Server options",
            Level::Agent => "Agent options",
        });
    match spec.shape {
        Shape::Switch => flag
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("on|off"),
        Shape::One(value) => flag.value_name(value).allow_negative_numbers(true),
        Shape::List(value) | Shape::Pairs(value) => {
            flag.value_name(value).action(ArgAction::Append)
        }
        Shape::Command => argument.value_name("COMMAND").num_args(1..).last(true),
    }
}

pub fn flags(matches: &ArgMatches) -> Layer {
    let setting = |spec: &'static Spec| {
        let items = matches.get_many::<String>(spec.name)?.cloned().collect();
        let origin = if spec.shape == Shape::Command {
            "the command line".to_owned()
        } else {
            format!("--{}", spec.name)
        };
        Some((
            spec.key,
            Setting {
                items,
                origin,
                base: None,
                expanded: Vec::new(),
            },
        ))
    };
    OPTIONS.iter().filter_map(setting).collect()
}
