//! Every option, once. Each is a flag, a variable and a key in the file.

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Server,
    Agent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Needs no value as a flag.
    Switch,
    /// With the name of its value in the help.
    One(&'static str),
    /// May be repeated, or separated by commas.
    List(&'static str),
    /// Follows `--` on the command line, and is a JSON array in a variable.
    Command,
}

pub struct Spec {
    pub name: &'static str,
    pub scope: Scope,
    pub shape: Shape,
    /// Empty if there is none, or if it depends on other options.
    pub default: &'static str,
    pub help: &'static str,
}

impl Spec {
    pub fn variable(&self) -> String {
        format!("A2AD_{}", self.name.to_ascii_uppercase().replace('-', "_"))
    }
}

pub fn find(name: &str) -> Option<&'static Spec> {
    OPTIONS.iter().find(|spec| spec.name == name)
}

/// The candidate that is most like `wrong`.
pub fn nearest<S: AsRef<str>>(wrong: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let plain = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
    let likeness = |candidate: &S| {
        let (wrong, candidate) = (plain(wrong), plain(candidate.as_ref()));
        strsim::sorensen_dice(&wrong, &candidate)
            + strsim::normalized_damerau_levenshtein(&wrong, &candidate)
    };
    candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

const fn server(
    name: &'static str,
    shape: Shape,
    default: &'static str,
    help: &'static str,
) -> Spec {
    Spec {
        name,
        scope: Scope::Server,
        shape,
        default,
        help,
    }
}

const fn agent(
    name: &'static str,
    shape: Shape,
    default: &'static str,
    help: &'static str,
) -> Spec {
    Spec {
        name,
        scope: Scope::Agent,
        shape,
        default,
        help,
    }
}

use Shape::{List, One, Switch};

#[rustfmt::skip]
pub static OPTIONS: &[Spec] = &[
    server("config", One("FILE"), "", "A TOML file of options and agents"),
    server("listen", One("HOST:PORT"), "127.0.0.1:50051", "One port for everything; port 0 picks a free one"),
    server("public-url", One("URL"), "", "What the card advertises"),
    server("store", One("STORE"), "memory", "memory, sqlite:PATH or postgres://..."),
    server("retain", One("DURATION"), "24h", "How long finished tasks are kept"),
    server("retain-bytes", One("SIZE"), "512MiB", "How much of them the memory store keeps"),
    server("max-tasks", One("N"), "100000", "Unfinished tasks: queued, running and interrupted"),
    server("max-tasks-per-caller", One("N"), "", "The same for one authenticated caller; by default half"),
    server("max-request-bytes", One("SIZE"), "16MiB", "One request"),
    server("max-task-bytes", One("SIZE"), "64MiB", "All that one task receives and produces"),
    server("max-buffered-bytes", One("SIZE"), "256MiB", "All large requests under way"),
    server("max-unfinished-bytes", One("SIZE"), "512MiB", "Past this in unfinished tasks, the memory store takes no new one"),
    server("max-connections", One("N"), "10000", "Open connections"),
    server("max-streams", One("N"), "20000", "Open streams"),
    server("silence-timeout", One("DURATION"), "10s", "How long a new connection may go without a request"),
    server("drain", One("DURATION"), "3s", "How long running tasks get after SIGTERM"),
    server("tokens", One("FILE"), "", "Bearer tokens, as lines of CALLER:TOKEN"),
    server("jwks", One("FILE_OR_URL"), "", "The keys that sign JWTs; the caller is `sub`"),
    server("jwt-issuer", One("ISSUER"), "", "The `iss` that a JWT must have"),
    server("jwt-audience", One("AUDIENCE"), "", "The `aud` that a JWT must have"),
    server("tls-cert", One("FILE"), "", "The server's certificate chain, in PEM"),
    server("tls-key", One("FILE"), "", "Its private key, in PEM"),
    server("tls-client-ca", One("FILE"), "", "Require client certificates from these authorities"),
    server("allow-anonymous", Switch, "false", "Serve a command beyond loopback without authentication"),
    server("card-key", One("FILE"), "", "Sign the cards with this private key, in PEM"),
    server("card-key-id", One("KID"), "", "That key's id; by default its JWK thumbprint"),
    server("push-allow", List("HOST_OR_CIDR"), "", "Where webhooks may go; by default any public address"),
    server("strict-version", Switch, "false", "Refuse calls with no a2a-version header"),
    server("log-format", One("FORMAT"), "text", "text or json"),
    agent("command", Shape::Command, "", "The program to serve, and its arguments; by default the demo agent"),
    agent("name", One("NAME"), "", "The name in the card; by default from the command"),
    agent("description", One("TEXT"), "", "The description in the card"),
    agent("card", One("FILE"), "", "Any part of a card, in JSON"),
    agent("extended-card", One("FILE"), "", "What authenticated callers see on top of it"),
    agent("mode", One("MODE"), "text", "text or jsonl"),
    agent("ok-exit", List("CODES"), "0", "Exit codes that mean COMPLETED"),
    agent("workers", One("N"), "0", "Long-lived processes, in jsonl mode; 0 starts one per turn"),
    agent("worker-concurrency", One("M"), "1", "Turns that one worker takes at once"),
    agent("worker-idle", One("DURATION"), "10m", "When an idle worker stops"),
    agent("may-reply", Switch, "false", "The agent may answer with a bare message"),
    agent("max-running", One("N"), "", "Turns at once; by default 64, N x M with workers, or --max-tasks in process"),
    agent("cancel-grace", One("DURATION"), "5s", "How long an agent gets to stop"),
    agent("task-timeout", One("DURATION"), "none", "Cancel a task that has not ended by then"),
    agent("input-timeout", One("DURATION"), "24h", "Cancel an interrupted task that gets no answer"),
    agent("dedupe", One("DURATION"), "off", "For this long, a repeated messageId gets the same task"),
];
