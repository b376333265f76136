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
    Server Config("config", One("FILE"), "", "Read options and agents from this TOML file"),
    Server Listen("listen", One("HOST:PORT"), "127.0.0.1", "The address for every binding. The port defaults to $PORT, or else 50051; port 0 picks a free one"),
    Server PublicUrl("public-url", One("URL"), "", "The URL that the agent cards advertise; by default the address that each request names"),
    Server Store("store", One("STORE"), "memory", "Where tasks are kept: memory, sqlite:PATH or postgres://..."),
    Server Retain("retain", One("DURATION"), "24h", "How long finished tasks are kept"),
    Server RetainBytes("retain-bytes", One("SIZE"), "512MiB", "The total size of the finished tasks that the memory store keeps"),
    Server MaxTasks("max-tasks", One("N"), "100000", "The most unfinished tasks, whether queued, running or interrupted"),
    Server MaxTasksPerCaller("max-tasks-per-caller", One("N"), "", "The most unfinished tasks of one authenticated caller; by default half of --max-tasks"),
    Server MaxRequestBytes("max-request-bytes", One("SIZE"), "16MiB", "The largest request that the server accepts"),
    Server MaxTaskBytes("max-task-bytes", One("SIZE"), "64MiB", "The most that one task may hold, with its messages and artifacts"),
    Server MaxBufferedBytes("max-buffered-bytes", One("SIZE"), "256MiB", "The memory for all large requests that have not been answered yet"),
    Server MaxSendingBytes("max-sending-bytes", One("SIZE"), "256MiB", "The memory for all large responses that are being sent"),
    Server MaxInputBytes("max-input-bytes", One("SIZE"), "256MiB", "The memory for the large inputs of all running turns: messages, referenced tasks and histories"),
    Server InlineBytes("inline-bytes", One("SIZE"), "", "Send an artifact larger than this as a download URL instead of inline"),
    Server MaxUnfinishedBytes("max-unfinished-bytes", One("SIZE"), "512MiB", "The memory store's room for unfinished tasks. When it is full, new tasks are refused and large ones cannot grow"),
    Server MaxConnections("max-connections", One("N"), "10000", "The most connections that may be open at once"),
    Server MaxStreams("max-streams", One("N"), "20000", "The most streams that may be open at once"),
    Server SilenceTimeout("silence-timeout", One("DURATION"), "10s", "How long a new connection may go without a request"),
    Server IdleTimeout("idle-timeout", One("DURATION"), "11m", "How long an HTTP/1 connection is kept between requests"),
    Server WriteTimeout("write-timeout", One("DURATION"), "30s", "How long a client may stop reading before its response is broken off"),
    Server Drain("drain", One("DURATION"), "3s", "How long running tasks get to finish after SIGTERM"),
    Server Lease("lease", One("DURATION"), "12s", "On PostgreSQL, how long a replica may be silent before its running turns count as lost"),
    Server Tokens("tokens", One("FILE"), "", "Require a bearer token from this file, which has lines of CALLER:TOKEN"),
    Server Jwks("jwks", One("FILE_OR_URL"), "", "Accept JWTs that are signed with these keys. The `sub` claim names the caller"),
    Server JwtIssuer("jwt-issuer", One("ISSUER"), "", "The `iss` claim that a JWT must have"),
    Server JwtAudience("jwt-audience", One("AUDIENCE"), "", "The `aud` claim that a JWT must have"),
    Server TlsCert("tls-cert", One("FILE"), "", "Serve TLS with this certificate chain, in PEM"),
    Server TlsKey("tls-key", One("FILE"), "", "The private key for --tls-cert, in PEM"),
    Server TlsClientCa("tls-client-ca", One("FILE"), "", "Require client certificates from these authorities"),
    Server AllowAnonymous("allow-anonymous", Switch, "false", "Serve a command beyond loopback without authentication"),
    Server ShareTasks("share-tasks", Switch, "false", "With --allow-anonymous, let anyone list every task"),
    Server Operators("operators", List("CALLERS"), "", "Callers who may list, read, cancel and erase everyone's tasks"),
    Server CorsOrigin("cors-origin", List("ORIGIN"), "", "Let web pages from this origin call the JSON bindings and gRPC-Web"),
    Server CardKey("card-key", One("FILE"), "", "Sign the cards with this private key, in PEM"),
    Server CardKeyId("card-key-id", One("KID"), "", "The key id for --card-key; by default the key's JWK thumbprint"),
    Server PushAllow("push-allow", List("HOST_OR_CIDR"), "", "The hosts that push notifications may be sent to; by default any public address"),
    Server StrictVersion("strict-version", Switch, "false", "Refuse calls with no a2a-version header"),
    Server Console("console", One("on|off"), "on", "Serve the console, a web page for trying agents and viewing tasks, at /"),
    Server Mcp("mcp", One("on|off"), "on", "Serve each agent as an MCP tool at /mcp"),
    Server LogFormat("log-format", One("FORMAT"), "text", "The format of the log: text or json"),
    Agent Command("command", Shape::Command, "", "The program to serve, and its arguments; by default the demo agent"),
    Agent Remote("remote", One("URL"), "", "Instead of a command, serve the agent of another A2A server at this URL"),
    Agent RemoteHeader("remote-header", Pairs("NAME:VALUE"), "", "Send this header, such as a credential, with each call to --remote"),
    Agent Python("python", One("MODULE:NAME"), "", "Instead of a command, serve this Python function or agent. FILE.py:NAME works too"),
    Agent Name("name", One("NAME"), "", "The agent's name in its card; by default taken from the command"),
    Agent Description("description", One("TEXT"), "", "The agent's description in its card"),
    Agent Param("param", Pairs("KEY[:TYPE][=DEFAULT]"), "", "Declare a parameter that callers set, which replaces {a2a.param.KEY} in the command. TYPE is string, integer, number or boolean"),
    Agent Card("card", One("FILE"), "", "A JSON file with any fields of the agent card"),
    Agent ExtendedCard("extended-card", One("FILE"), "", "A JSON file with the further fields of the card that authenticated callers see"),
    Agent AllowCallers("allow-callers", List("CALLERS"), "", "Only these callers may use the agent"),
    Agent AllowAgents("allow-agents", List("AGENTS"), "", "Let these agents call this one on behalf of any caller. Without --allow-callers or --require-scope, no one else may call it"),
    Agent Approvers("approvers", List("CALLERS"), "", "Only these callers may answer the agent's questions, and they may do so in anyone's task"),
    Agent MayCall("may-call", List("AGENTS"), "", "The other agents of this server that this agent may call"),
    Agent RequireScope("require-scope", List("SCOPES"), "", "A caller needs a JWT with all of these scopes"),
    Agent Mode("mode", One("MODE"), "text", "How the command is spoken to: text (stdin and stdout), jsonl (JSON lines) or acp (the Agent Client Protocol)"),
    Agent OkExit("ok-exit", List("CODES"), "0", "The command's exit codes that make a task COMPLETED"),
    Agent FinalNewline("final-newline", Switch, "true", "In text mode, add a newline to the message's text on stdin, as echo does"),
    Agent WorkDir("work-dir", One("task|context|PATH"), "", "Where the command starts: in an empty folder for each task, in its context's folder, or at PATH"),
    Agent CopyWorkDir("copy-work-dir", Switch, "false", "Start the command in a private copy of its working folder"),
    Agent ShowStderr("show-stderr", Switch, "", "Show callers the command's stderr when it fails, or when stderr is its result; by default off on a shared server"),
    Agent Env("env", Pairs("KEY=VALUE"), "", "Set an environment variable for the command. KEY alone passes on the server's value"),
    Agent Secret("secret", Pairs("NAME=HOST"), "", "Let the command use the server's variable NAME without reading it. It gets a placeholder, which a2ad replaces in requests to HOST"),
    Agent Sandbox("sandbox", Switch, "", "Limit the command's access to files: =basic, =strict or =off. The flag alone means strict. The default is basic on a shared server, and otherwise off"),
    Agent AllowRead("allow-read", List("PATH"), "", "Also let a sandboxed command read and run the files at this path"),
    Agent AllowWrite("allow-write", List("PATH"), "", "Also let a sandboxed command change the files at this path, which all tasks then share"),
    Agent AllowNet("allow-net", List("HOSTS"), "", "Limit the command's network to these hosts, or to none, public or any. The default is public for an ACP agent on a shared server, and otherwise any"),
    Agent Home("home", One("PATH"), "", "In the sandbox, start each caller's HOME as a copy of this folder"),
    Agent OnRefusal("on-refusal", One("POLICY"), "fail", "Whether a task fails or only gets a warning when the sandbox refuses it a write: fail or warn"),
    Agent MemoryLimit("memory-limit", One("SIZE"), "", "The most memory that each of the command's processes may allocate"),
    Agent Workers("workers", One("N"), "", "The most long-lived processes to keep; by default 4 in acp mode, and 0 in jsonl mode, which starts a process for each turn"),
    Agent WorkerConcurrency("worker-concurrency", One("M"), "1", "How many turns one worker handles at once"),
    Agent WorkerScope("worker-scope", One("SCOPE"), "server", "Whether a jsonl worker is shared by all callers (server) or serves only one (caller)"),
    Agent WorkerIdle("worker-idle", One("DURATION"), "10m", "Stop a worker that has been idle for this long"),
    Agent Approve("approve", One("POLICY"), "ask", "How to answer an ACP agent's permission requests: ask (the task waits for input), allow or deny"),
    Agent StartTimeout("start-timeout", One("DURATION"), "30s", "How long an ACP agent gets to initialize, and to open a session"),
    Agent AcpAuth("acp-auth", One("METHOD"), "", "The login method of an ACP agent; by default its only method that needs no person"),
    Agent AcpMode("acp-mode", One("MODE"), "", "The mode of each ACP session; by default the one that asks for permission most often"),
    Agent AllowCommands("allow-commands", List("NAMES"), "", "The slash commands that callers may send to an ACP agent; by default none on a shared server, and otherwise all"),
    Agent AnswerByContext("answer-by-context", Switch, "", "Take a message with no task id as the answer to the open question in its context; by default on in acp mode"),
    Agent MayReply("may-reply", Switch, "false", "Let the agent answer with a message instead of a task"),
    Agent MaxRunning("max-running", One("N"), "", "The most turns that run at once. The default is 64 for a command or a remote agent, N x M with workers, N in acp mode, and otherwise --max-tasks, but at most 2000 on a SQL store"),
    Agent MaxRunningPerCaller("max-running-per-caller", One("N"), "", "The most turns that run at once for one caller. That caller's further tasks wait"),
    Agent Rate("rate", One("N/DURATION"), "", "How many new tasks one caller may start, such as 100/1h"),
    Agent CancelGrace("cancel-grace", One("DURATION"), "5s", "How long an agent gets to stop after a cancel, before it is killed"),
    Agent TaskTimeout("task-timeout", One("DURATION"), "none", "Cancel a task that has not ended after this long"),
    Agent InputTimeout("input-timeout", One("DURATION"), "24h", "Cancel an interrupted task that has had no answer for this long"),
    Agent Dedupe("dedupe", One("DURATION"), "off", "For this long, a message with a repeated messageId gets the same task"),
    Agent Retries("retries", One("N"), "0", "How many times to run a turn again after its server was lost. This needs a SQL store"),
    Agent SerialContexts("serial-contexts", Switch, "", "Run one turn at a time in each context; by default on with --context-dir or --context-history"),
    Agent ContextHistory("context-history", One("N"), "0", "Give each turn the last N finished tasks of its context"),
    Agent ContextDir("context-dir", One("ROOT"), "", "Give each context a lasting folder under this one"),
}
