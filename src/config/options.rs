//! Every option, once. Each is a flag, a variable and a key in the file.

use Shape::{List, One, Pairs, Switch};

/// Whether an option is set once, or may differ between agents.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Server,
    Agent,
}

/// What an option's value looks like.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Needs no value as a flag.
    Switch,
    /// With the name of its value in the help.
    One(&'static str),
    /// May be repeated, or separated by commas.
    List(&'static str),
    /// May be repeated, and is a table in the file. A variable has one pair, or a JSON array of them.
    Pairs(&'static str),
    /// Follows `--` on the command line, and is a JSON array in a variable.
    Command,
}

/// One row of the table of options.
pub struct Spec {
    pub key: Key,
    /// The flag without its dashes, which is also the key in the file.
    pub name: &'static str,
    pub level: Level,
    pub shape: Shape,
    /// Empty if there is none, or if it depends on other options.
    pub default: &'static str,
    pub help: &'static str,
}

impl Spec {
    pub fn variable(&self) -> String {
        format!("A2AD_{}", self.name.to_ascii_uppercase().replace('-', "_"))
    }

    /// Whether the file expands `~/` and `${NAME}` in its value.
    pub fn is_expanded(&self) -> bool {
        let names_a_place = |value| {
            let places = ["FILE", "PATH", "ROOT", "STORE"];
            places.iter().any(|place| str::contains(value, place))
        };
        match self.shape {
            One(value) | List(value) => names_a_place(value),
            Pairs(_) => true,
            Switch | Shape::Command => false,
        }
    }
}

impl Key {
    pub fn spec(self) -> &'static Spec {
        &OPTIONS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }
}

pub fn find(name: &str) -> Option<&'static Spec> {
    OPTIONS.iter().find(|spec| spec.name == name)
}

/// The candidate that is most like `wrong`.
pub fn nearest<S: AsRef<str>>(wrong: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let likeness = |candidate: &S| {
        let (wrong, candidate) = (plain(wrong), plain(candidate.as_ref()));
        strsim::sorensen_dice(&wrong, &candidate)
            + strsim::normalized_damerau_levenshtein(&wrong, &candidate)
    };
    candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The candidate that `wrong` may be a slip for. `None` if even the nearest is far.
pub fn misspelt<S: AsRef<str>>(wrong: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let is_near = |near: &S| {
        strsim::normalized_damerau_levenshtein(&plain(wrong), &plain(near.as_ref())) >= 0.6
    };
    nearest(wrong, candidates).filter(is_near)
}

/// The end of a message about an unknown name.
pub fn hint(near: Option<&str>) -> String {
    match near {
        Some(near) => format!("; the nearest is `{near}`"),
        None => "; remove it, or see docs/options.md for the known ones".to_owned(),
    }
}

fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

/// Declares [`Key`] and [`OPTIONS`] from one list, so that code can name only an option that exists.
macro_rules! options {
    ($($level:ident $key:ident($name:literal, $shape:expr, $default:literal, $help:literal),)*) => {
        /// Names an option. Keys sort in the order of the table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(clippy::enum_variant_names, reason = "some options are about cryptographic keys")]
        pub enum Key { $($key,)* }

        pub static OPTIONS: &[Spec] = &[$(
            Spec { key: Key::$key, name: $name, level: Level::$level, shape: $shape, default: $default, help: $help },
        )*];
    };
}

options! {
    Server Config("config", One("FILE"), "", "A TOML file of options and agents"),
    Server Listen("listen", One("HOST:PORT"), "127.0.0.1", "One port for everything: by default PORT, or 50051; port 0 picks a free one"),
    Server PublicUrl("public-url", One("URL"), "", "What the card advertises"),
    Server Store("store", One("STORE"), "memory", "memory, sqlite:PATH or postgres://..."),
    Server Retain("retain", One("DURATION"), "24h", "How long finished tasks are kept"),
    Server RetainBytes("retain-bytes", One("SIZE"), "512MiB", "How much of them the memory store keeps"),
    Server MaxTasks("max-tasks", One("N"), "100000", "Unfinished tasks: queued, running and interrupted"),
    Server MaxTasksPerCaller("max-tasks-per-caller", One("N"), "", "The same for one authenticated caller; by default half"),
    Server MaxRequestBytes("max-request-bytes", One("SIZE"), "16MiB", "One request"),
    Server MaxTaskBytes("max-task-bytes", One("SIZE"), "64MiB", "What one task may hold"),
    Server MaxBufferedBytes("max-buffered-bytes", One("SIZE"), "256MiB", "All large requests under way"),
    Server MaxSendingBytes("max-sending-bytes", One("SIZE"), "256MiB", "All large responses under way"),
    Server MaxInputBytes("max-input-bytes", One("SIZE"), "256MiB", "The large inputs of all running turns: messages, references and histories"),
    Server InlineBytes("inline-bytes", One("SIZE"), "", "In responses, a larger artifact is a URL to download it from"),
    Server MaxUnfinishedBytes("max-unfinished-bytes", One("SIZE"), "512MiB", "Past this in unfinished tasks, the memory store takes no new one, and large ones cannot grow"),
    Server MaxConnections("max-connections", One("N"), "10000", "Open connections"),
    Server MaxStreams("max-streams", One("N"), "20000", "Open streams"),
    Server SilenceTimeout("silence-timeout", One("DURATION"), "10s", "How long a new connection may go without a request"),
    Server IdleTimeout("idle-timeout", One("DURATION"), "11m", "How long an HTTP/1 connection is kept between requests"),
    Server WriteTimeout("write-timeout", One("DURATION"), "30s", "How long a client may take nothing of a response"),
    Server Drain("drain", One("DURATION"), "3s", "How long running tasks get after SIGTERM"),
    Server Lease("lease", One("DURATION"), "12s", "How long a silent replica keeps its turns, on PostgreSQL"),
    Server Tokens("tokens", One("FILE"), "", "Bearer tokens, as lines of CALLER:TOKEN"),
    Server Jwks("jwks", One("FILE_OR_URL"), "", "The keys that sign JWTs; the caller is `sub`"),
    Server JwtIssuer("jwt-issuer", One("ISSUER"), "", "The `iss` that a JWT must have"),
    Server JwtAudience("jwt-audience", One("AUDIENCE"), "", "The `aud` that a JWT must have"),
    Server TlsCert("tls-cert", One("FILE"), "", "The server's certificate chain, in PEM"),
    Server TlsKey("tls-key", One("FILE"), "", "Its private key, in PEM"),
    Server TlsClientCa("tls-client-ca", One("FILE"), "", "Require client certificates from these authorities"),
    Server AllowAnonymous("allow-anonymous", Switch, "false", "Serve a command beyond loopback without authentication"),
    Server ShareTasks("share-tasks", Switch, "false", "With --allow-anonymous, let anyone list every task"),
    Server Operators("operators", List("CALLERS"), "", "Callers who may list, read, cancel and erase everyone's tasks"),
    Server CorsOrigin("cors-origin", List("ORIGIN"), "", "Web pages from there may call the JSON bindings and gRPC-Web"),
    Server CardKey("card-key", One("FILE"), "", "Sign the cards with this private key, in PEM"),
    Server CardKeyId("card-key-id", One("KID"), "", "That key's id; by default its JWK thumbprint"),
    Server PushAllow("push-allow", List("HOST_OR_CIDR"), "", "Where webhooks may go; by default any public address"),
    Server StrictVersion("strict-version", Switch, "false", "Refuse calls with no a2a-version header"),
    Server Console("console", One("on|off"), "on", "The console, a web page at /"),
    Server Mcp("mcp", One("on|off"), "on", "Each agent as an MCP tool, at /mcp"),
    Server LogFormat("log-format", One("FORMAT"), "text", "text or json"),
    Agent Command("command", Shape::Command, "", "The program to serve, and its arguments; by default the demo agent"),
    Agent Remote("remote", One("URL"), "", "Serve another A2A server's agent, in place of a command"),
    Agent RemoteHeader("remote-header", Pairs("NAME:VALUE"), "", "A header for the calls to it, such as a credential"),
    Agent Python("python", One("MODULE:NAME"), "", "A Python function or agent to serve, in place of a command; also FILE.py:NAME"),
    Agent Name("name", One("NAME"), "", "The name in the card; by default from the command"),
    Agent Description("description", One("TEXT"), "", "The description in the card"),
    Agent Param("param", Pairs("KEY[:TYPE][=DEFAULT]"), "", "A parameter that callers set: a string, integer, number or boolean, for {a2a.param.KEY} in the command"),
    Agent Card("card", One("FILE"), "", "Any part of a card, in JSON"),
    Agent ExtendedCard("extended-card", One("FILE"), "", "What authenticated callers see on top of it"),
    Agent AllowCallers("allow-callers", List("CALLERS"), "", "Only these callers may use the agent"),
    Agent AllowAgents("allow-agents", List("AGENTS"), "", "These agents may send to it, whoever their caller is; alone, no one else may"),
    Agent Approvers("approvers", List("CALLERS"), "", "Only these callers may answer the agent's questions, whoever's task it is"),
    Agent MayCall("may-call", List("AGENTS"), "", "The agents of this server that its turns may send to"),
    Agent RequireScope("require-scope", List("SCOPES"), "", "A caller needs a JWT with all of these scopes"),
    Agent Mode("mode", One("MODE"), "text", "text, jsonl or acp"),
    Agent OkExit("ok-exit", List("CODES"), "0", "Exit codes that mean COMPLETED"),
    Agent FinalNewline("final-newline", Switch, "true", "End typed text with a newline on stdin, in text mode"),
    Agent WorkDir("work-dir", One("task|context|PATH"), "", "Where the command starts: in a private folder, its context's, or at PATH"),
    Agent CopyWorkDir("copy-work-dir", Switch, "false", "Start the command in a private copy of its working folder"),
    Agent ShowStderr("show-stderr", Switch, "", "Show callers a program's stderr, where it fails or that is its answer; off on a shared server"),
    Agent Env("env", Pairs("KEY=VALUE"), "", "A variable for the command; KEY alone passes on the server's"),
    Agent Secret("secret", Pairs("NAME=HOST"), "", "The command's variable NAME is a placeholder, which becomes the server's value in requests to HOST"),
    Agent Sandbox("sandbox", Switch, "", "basic, strict or off; alone it means strict, and a shared server has basic"),
    Agent AllowRead("allow-read", List("PATH"), "", "What else a sandboxed command may read and run"),
    Agent AllowWrite("allow-write", List("PATH"), "", "What else a sandboxed command may change"),
    Agent AllowNet("allow-net", List("HOSTS"), "", "All that the command may reach: hosts, none, public or any; by default public for an ACP agent on a shared server, or else any"),
    Agent Home("home", One("PATH"), "", "What each caller's HOME starts as a copy of, in the sandbox"),
    Agent OnRefusal("on-refusal", One("POLICY"), "fail", "What a write that the sandbox refuses does to its task: fail or warn"),
    Agent MemoryLimit("memory-limit", One("SIZE"), "", "What each of the command's processes may allocate"),
    Agent Workers("workers", One("N"), "", "Long-lived processes; by default 4 in acp mode, and in jsonl mode 0, which starts one per turn"),
    Agent WorkerConcurrency("worker-concurrency", One("M"), "1", "Turns that one worker takes at once"),
    Agent WorkerScope("worker-scope", One("SCOPE"), "server", "Whose turns one jsonl worker serves: server for everyone's, or caller"),
    Agent WorkerIdle("worker-idle", One("DURATION"), "10m", "When an idle worker stops"),
    Agent Approve("approve", One("POLICY"), "ask", "What an ACP agent's permission requests get: ask, allow or deny"),
    Agent StartTimeout("start-timeout", One("DURATION"), "30s", "How long an ACP agent gets to initialize, and to open a session"),
    Agent AcpAuth("acp-auth", One("METHOD"), "", "How an ACP agent logs in; by default its one way that needs no person"),
    Agent AcpMode("acp-mode", One("MODE"), "", "An ACP session's mode; by default the one that asks most"),
    Agent AllowCommands("allow-commands", List("NAMES"), "", "The slash commands that an ACP agent's callers may use; on a shared server by default none"),
    Agent AnswerByContext("answer-by-context", Switch, "", "A message with no task id answers its context's open question; on in acp mode"),
    Agent MayReply("may-reply", Switch, "false", "The agent may answer with a bare message"),
    Agent MaxRunning("max-running", One("N"), "", "Turns at once; by default 64, N x M with workers, N in acp mode, or in process --max-tasks, and on a SQL store at most 2000"),
    Agent MaxRunningPerCaller("max-running-per-caller", One("N"), "", "The same for one caller; further tasks wait"),
    Agent Rate("rate", One("N/DURATION"), "", "New tasks of one caller, such as 100/1h"),
    Agent CancelGrace("cancel-grace", One("DURATION"), "5s", "How long an agent gets to stop"),
    Agent TaskTimeout("task-timeout", One("DURATION"), "none", "Cancel a task that has not ended by then"),
    Agent InputTimeout("input-timeout", One("DURATION"), "24h", "Cancel an interrupted task that gets no answer"),
    Agent Dedupe("dedupe", One("DURATION"), "off", "For this long, a repeated messageId gets the same task"),
    Agent Retries("retries", One("N"), "0", "How often a turn runs again when its server is lost; needs a SQL store"),
    Agent SerialContexts("serial-contexts", Switch, "", "One turn at a time in a context; on with --context-dir or --context-history"),
    Agent ContextHistory("context-history", One("N"), "0", "Give each turn its context's last N finished tasks"),
    Agent ContextDir("context-dir", One("ROOT"), "", "Give each context a lasting folder under this one"),
}
